//! The scheduler's basic costs under criterion: `cargo bench`, or `cargo bench -- fork-join/marline` for a few.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use marline_benches::{Bench, Body, Code, Figure, Workload, workloads};

const GROUPS: &[&str] = &[
    "switch",
    "park-and-wake",
    "spawn-outside",
    "spawn-inside",
    "fork-join",
    "ping-pong",
    "ping-pong-unplaced",
    "skynet",
    "parked",
    "gate",
    "mutex",
    "channel",
    "pipeline",
    "effect-suspending",
    "effect-in-place",
    "countdown",
    "iterator",
    "generator",
    "handler-sieve",
];

fn measure(criterion: &mut Criterion, workload: &Workload) {
    let n = workload.n(1.0);
    let answer = (workload.answer)(n);
    let mut group = criterion.benchmark_group(workload.name);
    group.sampling_mode(SamplingMode::Flat);
    if let Figure::Per(_, count) = workload.figure {
        group.throughput(Throughput::Elements(count(n)));
    }
    for workers in workload.sweep.select(&[1, 2]) {
        // may cannot change its worker count, and some workloads kill it: it needs `compare`'s process per run.
        for implementation in workload.implementations.iter().filter(|each| each.name != "may") {
            let Code::Rust(run) = implementation.code else { continue };
            let front_end = &mut |body: Body| {
                let mut checked = || {
                    let sample = body();
                    assert_eq!(sample.answer, answer, "{} got {} wrong", implementation.name, workload.name);
                    sample.time
                };
                group.bench_function(BenchmarkId::new(implementation.name, workers), |bencher| {
                    bencher.iter_custom(|runs| (0..runs).map(|_| checked()).sum());
                });
            };
            run(Bench { workers, n, front_end });
        }
    }
    group.finish();
}

fn measure_all(criterion: &mut Criterion) {
    for &name in GROUPS {
        measure(criterion, workloads::all().find(|workload| workload.name == name).expect(name));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    targets = measure_all
}
criterion_main!(benches);

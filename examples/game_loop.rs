//! A flock of birds over islands, in the terminal: `cargo run --release --example game_loop -- [FRAMES [BIRDS]]`.
//!
//! Each frame is one run of this graph. A task on the main thread shows it, as a window system would demand, while the
//! next is computed. Low-priority tasks load the terrain meanwhile, on background workers that get only the time which
//! the frames leave over, and each strip appears when it is ready.
//!
//! ```text
//! index -> steer -+
//! wind -----------+-> move -+
//! terrain ------------------+-> draw
//! ```
//!
//! If the output is not a terminal, the terrain is coarse, the frames run at full speed and only the last is printed.
//! With the feature `chrome-trace`, `--trace FILE` before the numbers writes a timeline for Perfetto.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use marline::channel::{self, Receiver, Sender};
use marline::dag::{Dag, Inputs, Node};
use marline::task::{self, Place, Priority};
use marline::{Scheduler, parallel, scheduler};

const WIDTH: usize = 78;
const HEIGHT: usize = 22;
const SIZE: Vector = [WIDTH as f32, HEIGHT as f32];
const FRAME_TIME: Duration = Duration::from_micros(16_667);
const MAX_BIRDS: usize = 100_000;

type Vector = [f32; 2];
type Row = [u8; WIDTH];
type Picture = Vec<Row>;

#[derive(Clone, Copy)]
struct Bird {
    at: Vector,
    velocity: Vector,
}

struct World {
    frame: usize,
    birds: Vec<Bird>,
    terrain: [Option<Row>; HEIGHT],
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let (trace, numbers) = match &words[..] {
        [option, path, numbers @ ..] if option == "--trace" => (Some(path), numbers),
        numbers => (None, numbers),
    };
    let Some([frames @ 1..=usize::MAX, birds @ 0..=MAX_BIRDS]) = arguments(numbers, [300, 400]) else {
        eprintln!("usage: game_loop [--trace FILE] [FRAMES [BIRDS]], with 1 frame or more and up to {MAX_BIRDS} birds");
        return ExitCode::from(2);
    };
    let played = match trace {
        Some(path) => traced(path, || play(frames, birds)),
        None => configure().build().and_then(|scheduler| scheduler.enter(|| play(frames, birds))),
    };
    match played {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            eprintln!("game_loop: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_live() -> bool {
    io::stdout().is_terminal()
}

/// A worker that had begun a strip could not leave it for a frame, but the system can interrupt a background worker.
fn configure() -> scheduler::Builder {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Scheduler::builder().background_workers(if is_live() { cores } else { 0 })
}

fn arguments(words: &[OsString], mut values: [usize; 2]) -> Option<[usize; 2]> {
    for (index, argument) in words.iter().enumerate() {
        *values.get_mut(index)? = argument.to_str()?.parse().ok()?;
    }
    Some(values)
}

#[cfg(feature = "chrome-trace")]
fn traced(path: &OsStr, play: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let trace = std::sync::Arc::new(marline::diagnostics::ChromeTrace::create(path)?);
    configure().observer(trace.clone()).build()?.enter(play)?;
    trace.finish()
}

#[cfg(not(feature = "chrome-trace"))]
fn traced(_: &OsStr, _: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    Err(io::Error::other("--trace needs a build with `--features chrome-trace`"))
}

fn play(frames: usize, birds: usize) -> io::Result<()> {
    let hatch = |n: usize| Bird {
        at: [0, 1].map(|axis| random(n as u32, axis as u32) * SIZE[axis]),
        velocity: [2, 3].map(|axis| random(n as u32, axis) - 0.5),
    };
    let mut world = World { frame: 0, birds: parallel::map(0..birds, hatch), terrain: [None; HEIGHT] };
    let (graph, moved, drawn) = frame_graph();
    let (to_screen, pictures) = channel::bounded(1);
    marline::scope(|s| {
        let screen = task::Builder::new().name("present").place(Place::Main).spawn_scoped(s, || present(pictures));
        let (loaded, strips) = channel::unbounded();
        for y in 0..HEIGHT {
            let (loader, loaded) = (task::Builder::new().name(format!("load strip {y}")), loaded.clone());
            loader.priority(Priority::Low).spawn_scoped(s, move || load_strip(y, loaded));
        }
        drop(loaded);

        while world.frame < frames {
            // Only the last frame waits for the terrain, so that every run ends on the same picture.
            let is_last = world.frame + 1 == frames;
            let next_strip = || if is_last { strips.recv().ok() } else { strips.try_recv().ok() };
            std::iter::from_fn(next_strip).for_each(|(y, strip)| world.terrain[y] = Some(strip));

            let mut outputs = graph.run(&world).expect("no node can fail");
            world.birds = outputs.take(moved).expect("every node has run");
            world.frame += 1;
            if to_screen.send(outputs.take(drawn).expect("every node has run")).is_err() {
                break;
            }
        }
        drop(to_screen);
        screen.join().expect("the screen neither panics nor is cancelled")
    })
}

/// The graph, and its nodes that give the next flock and the picture.
fn frame_graph() -> (Dag<'static, World>, Node<Vec<Bird>>, Node<Picture>) {
    let mut graph = Dag::builder();
    let index = graph.node("index", |run: &Inputs<World>| {
        let mut cells = vec![Vec::new(); WIDTH * HEIGHT];
        run.context().birds.iter().for_each(|&bird| cells[cell_of(bird.at)].push(bird));
        cells
    });
    let steered = graph.node("steer", move |run| {
        let cells = run.get(index);
        parallel::map(&run.context().birds, |bird| steer(bird, cells))
    });
    let wind = graph.node("wind", |run| [0, 1].map(|axis| (random(run.context().frame as u32 / 90, axis) - 0.5) / 5.0));
    let moved = graph.node("move", move |run| {
        let wind = run.get(wind);
        parallel::map(run.get(steered), |&Bird { at, velocity }| Bird {
            at: [0, 1].map(|axis| (at[axis] + velocity[axis] + wind[axis]).rem_euclid(SIZE[axis])),
            velocity,
        })
    });
    let terrain = graph.node("terrain", |run| run.context().terrain.map(|strip| strip.unwrap_or([b'?'; WIDTH])));
    let drawn = graph.node("draw", move |run| {
        let mut picture = run.get(terrain).to_vec();
        for &Bird { at, velocity: [x, y] } in run.get(moved) {
            let heading = if x.abs() > y.abs() { b"<>"[usize::from(x > 0.0)] } else { b"^v"[usize::from(y > 0.0)] };
            picture.as_flattened_mut()[cell_of(at)] = heading;
        }
        picture
    });
    graph.edge(index, steered);
    graph.edge(steered, moved);
    graph.edge(wind, moved);
    graph.edge(moved, drawn);
    graph.edge(terrain, drawn);
    (graph.build().expect("the graph has no cycle"), moved, drawn)
}

fn cell_of([x, y]: Vector) -> usize {
    y as usize % HEIGHT * WIDTH + x as usize % WIDTH
}

/// Turns a bird the way that its neighbours fly, towards the far ones and away from the near.
fn steer(bird: &Bird, cells: &[Vec<Bird>]) -> Bird {
    let around = |dx: i8, dy: i8| cell_of([bird.at[0] + SIZE[0] + f32::from(dx), bird.at[1] + SIZE[1] + f32::from(dy)]);
    let (mut pull, mut neighbours) = ([0.0; 2], 0.0);
    for other in (-2..=2).flat_map(|dy| (-2..=2).flat_map(move |dx| &cells[around(dx, dy)])) {
        // The world wraps round, so go the shorter way.
        let gap =
            [0, 1].map(|axis| (other.at[axis] - bird.at[axis] + 1.5 * SIZE[axis]) % SIZE[axis] - SIZE[axis] / 2.0);
        let attraction = if gap[0].hypot(gap[1]) < 1.2 { -0.8 } else { 0.02 };
        pull = [0, 1].map(|axis| pull[axis] + 0.2 * other.velocity[axis] + attraction * gap[axis]);
        neighbours += 1.0;
    }
    let velocity = [0, 1].map(|axis| bird.velocity[axis] + pull[axis] / f32::max(neighbours, 1.0));
    let speed = velocity[0].hypot(velocity[1]).max(0.01);
    Bird { at: bird.at, velocity: velocity.map(|part| 0.3 * part / speed) }
}

/// Makes one row of the terrain, each character from the mean of a grid of heights that is twice as tall as wide.
fn load_strip(y: usize, loaded: Sender<(usize, Row)>) {
    let side: u16 = if is_live() { 64 } else { 4 };
    let (samples, offset) = (2 * side * side, |step: u16| f32::from(step) / f32::from(side));
    let strip = std::array::from_fn(|x| {
        let sample = |n: u16| height([x as f32 + offset(n % side), 2.0 * y as f32 + offset(n / side)]);
        b"      ..::##"[((0..samples).map(sample).sum::<f32>() / f32::from(samples) * 12.0) as usize]
    });
    // The game may be over already.
    _ = loaded.send((y, strip));
}

/// Four octaves of value noise, from 0 to below 1.
fn height(at: Vector) -> f32 {
    let octave = |scale: f32| {
        let [x, y] = at.map(|part| part * scale / 16.0);
        let mix = |from: f32, to: f32, part: f32| from + (to - from) * part.fract();
        let along = |row: u32| mix(random(x as u32, row), random(x as u32 + 1, row), x);
        mix(along(y as u32), along(y as u32 + 1), y) / (2.0 * scale)
    };
    [1.0, 2.0, 4.0, 8.0].map(octave).iter().sum()
}

/// A hash of its arguments, from 0 to below 1.
fn random(a: u32, b: u32) -> f32 {
    let stir = |bits: u32| (bits ^ bits >> 15).wrapping_mul(0x2C1B_3C6D).wrapping_add(0x9E37_79B9);
    (stir(stir(stir(a) ^ b)) >> 8) as f32 / (1 << 24) as f32
}

/// Shows each picture at its time. The locked output stands for a window: it cannot leave its thread.
fn present(pictures: Receiver<Picture>) -> io::Result<()> {
    let mut screen = io::stdout().lock();
    let (is_live, mut due) = (is_live(), Instant::now() + FRAME_TIME);
    let (mut text, mut shown, mut late) = (Vec::new(), 0, 0);
    for picture in pictures {
        text = picture.iter().flat_map(|row| row.iter().chain(b"\n")).copied().collect();
        shown += 1;
        if is_live {
            late += usize::from(Instant::now() > due);
            task::sleep_until(due);
            due += FRAME_TIME;
            // Draw, then move the cursor back to the top of the picture.
            screen.write_all(&[&text, format!("\x1b[{HEIGHT}A").as_bytes()].concat())?;
            screen.flush()?;
        }
    }
    screen.write_all(&text)?;
    if is_live {
        writeln!(screen, "{late} frames were late")?;
    }
    writeln!(screen, "{shown} frames shown on thread {}", std::thread::current().name().unwrap_or("?"))
}

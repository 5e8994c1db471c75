//! A flock of birds over islands, in the terminal: `cargo run --release --example game_loop -- [FRAMES [BIRDS]]`.
//!
//! Each frame is one run of a graph. Its systems declare what they read and write, and these edges follow from that:
//!
//! ```text
//! index -> steer -+
//! wind -----------+-> move -+
//! terrain ------------------+-> draw
//! present ------------------+
//! ```
//!
//! `present` shows the picture of the frame before, while the next is computed. It is placed on the main thread, as a
//! window system would demand. Low-priority tasks load the terrain meanwhile, on background workers that get only the
//! time which the frames leave over, and each strip appears when it is ready.
//!
//! If the output is not a terminal, the terrain is coarse, the frames run at full speed and only the last is printed.
//! With the feature `chrome-trace`, `--trace FILE` before the numbers writes a timeline for Perfetto.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use marline::channel::{self, Receiver, Sender};
use marline::dag::{Dag, RunError};
use marline::prelude::*;
use marline::sync::{Mutex, RwLock};
use marline::task::{self, Place, Priority};
use marline::{Scheduler, scheduler};

const WIDTH: usize = 78;
const HEIGHT: usize = 22;
const SIZE: Vector = [WIDTH as f32, HEIGHT as f32];
const FRAME_TIME: Duration = Duration::from_micros(16_667);
const MAX_BIRDS: usize = 100_000;

type Vector = [f32; 2];
type Row = [u8; WIDTH];
type Picture = [Row; HEIGHT];

#[derive(Clone, Copy)]
struct Bird {
    at: Vector,
    velocity: Vector,
}

/// The locks are for the compiler. The graph keeps a writer apart from all other users, so nobody waits for one.
struct World {
    frame: usize,
    is_last_frame: bool,
    birds: RwLock<Vec<Bird>>,
    /// The birds in each cell of the picture, as they were when the frame began.
    cells: RwLock<Vec<Vec<Bird>>>,
    wind: RwLock<Vector>,
    terrain: RwLock<[Row; HEIGHT]>,
    strips: Receiver<(usize, Row)>,
    picture: RwLock<Option<Picture>>,
    screen: Mutex<Screen>,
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
    let (loaded, strips) = channel::unbounded();
    let mut world = World {
        frame: 0,
        is_last_frame: false,
        birds: RwLock::new((0..birds).into_par_iter().map(hatch).collect()),
        cells: RwLock::new(vec![Vec::new(); WIDTH * HEIGHT]),
        wind: RwLock::default(),
        terrain: RwLock::new([[b'?'; WIDTH]; HEIGHT]),
        strips,
        picture: RwLock::default(),
        screen: Mutex::default(),
    };
    let graph = frame_graph();
    marline::scope(|s| {
        for y in 0..HEIGHT {
            let (loader, loaded) = (task::Builder::new().name(format!("load strip {y}")), loaded.clone());
            loader.priority(Priority::Low).spawn_scoped(s, move || load_strip(y, loaded));
        }
        drop(loaded);

        for frame in 0..frames {
            (world.frame, world.is_last_frame) = (frame, frame + 1 == frames);
            graph.run(&world).map_err(screen_error)?;
        }
        world.screen.into_inner().finish(&world.picture.into_inner().expect("a frame has been drawn"))
    })
}

/// Only `present` can fail. The kind of its error is kept, since that tells of a closed pipe.
fn screen_error(error: RunError) -> io::Error {
    let kind = error.failed().find_map(|(_, cause)| cause.downcast_ref().map(io::Error::kind));
    io::Error::new(kind.unwrap_or(ErrorKind::Other), error)
}

/// A name, the code, what it reads and what it writes.
type System = (&'static str, fn(&World), &'static [&'static str], &'static [&'static str]);

/// A frame has the result of calling these in order.
const SYSTEMS: [System; 6] = [
    ("index", index_birds, &["birds"], &["cells"]),
    ("steer", steer_birds, &["cells"], &["birds"]),
    ("wind", turn_wind, &[], &["wind"]),
    ("move", move_birds, &["wind"], &["birds"]),
    ("terrain", add_strips, &[], &["terrain"]),
    ("draw", draw, &["birds", "terrain"], &["picture"]),
];

fn frame_graph() -> Dag<'static, World> {
    let mut graph = Dag::<World>::builder();
    let present = graph.try_node("present", |run| match &*run.context().picture.read() {
        Some(picture) => run.context().screen.lock().show(picture),
        None => Ok(()),
    });
    graph.reads(present, "picture");
    graph.options(present, task::Builder::new().place(Place::Main));
    for (name, system, reads, writes) in SYSTEMS {
        let node = graph.node(name, move |run| system(run.context()));
        reads.iter().for_each(|resource| graph.reads(node, resource));
        writes.iter().for_each(|resource| graph.writes(node, resource));
    }
    graph.build().expect("resources alone make no cycle")
}

fn index_birds(world: &World) {
    let mut cells = world.cells.write();
    cells.iter_mut().for_each(Vec::clear);
    world.birds.read().iter().for_each(|&bird| cells[cell_of(bird.at)].push(bird));
}

fn steer_birds(world: &World) {
    let cells = &world.cells.read()[..];
    world.birds.write().par_iter_mut().for_each(|bird| *bird = steer(bird, cells));
}

fn turn_wind(world: &World) {
    *world.wind.write() = [0, 1].map(|axis| (random(world.frame as u32 / 90, axis) - 0.5) / 5.0);
}

fn move_birds(world: &World) {
    let wind = *world.wind.read();
    world.birds.write().par_iter_mut().for_each(|Bird { at, velocity }| {
        *at = [0, 1].map(|axis| (at[axis] + velocity[axis] + wind[axis]).rem_euclid(SIZE[axis]));
    });
}

/// Only the last frame waits for the terrain, so that every run ends on the same picture.
fn add_strips(world: &World) {
    let next_strip = || if world.is_last_frame { world.strips.recv().ok() } else { world.strips.try_recv().ok() };
    std::iter::from_fn(next_strip).for_each(|(y, strip)| world.terrain.write()[y] = strip);
}

fn draw(world: &World) {
    let mut picture = *world.terrain.read();
    for &Bird { at, velocity: [x, y] } in world.birds.read().iter() {
        let heading = if x.abs() > y.abs() { b"<>"[usize::from(x > 0.0)] } else { b"^v"[usize::from(y > 0.0)] };
        picture.as_flattened_mut()[cell_of(at)] = heading;
    }
    *world.picture.write() = Some(picture);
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

/// The output, which stands for a window: it notes each thread that uses it.
#[derive(Default)]
struct Screen {
    /// When the next picture is to be shown. The first sets the beat.
    due: Option<Instant>,
    shown: usize,
    late: usize,
    threads: BTreeSet<String>,
}

impl Screen {
    /// Waits until the picture's time has come, and shows it.
    fn show(&mut self, picture: &Picture) -> io::Result<()> {
        self.shown += 1;
        self.threads.insert(std::thread::current().name().unwrap_or("?").to_owned());
        if !is_live() {
            return Ok(());
        }
        let due = self.due.unwrap_or_else(|| Instant::now() + FRAME_TIME);
        self.late += usize::from(Instant::now() > due);
        self.due = Some(due + FRAME_TIME);
        task::sleep_until(due);
        // Draw, then move the cursor back to the top of the picture.
        io::stdout().write_all(&[text_of(picture), format!("\x1b[{HEIGHT}A").into_bytes()].concat())?;
        io::stdout().flush()
    }

    /// Shows the last picture, and leaves it there.
    fn finish(mut self, picture: &Picture) -> io::Result<()> {
        self.show(picture)?;
        let mut output = io::stdout().lock();
        output.write_all(&text_of(picture))?;
        if is_live() {
            writeln!(output, "{} frames were late", self.late)?;
        }
        writeln!(output, "{} frames shown on thread {}", self.shown, Vec::from_iter(self.threads).join(", "))
    }
}

fn text_of(picture: &Picture) -> Vec<u8> {
    picture.iter().flat_map(|row| row.iter().chain(b"\n")).copied().collect()
}

//! The constants that policies are tuned by, each with the workload in `benches/` that needs it, the promise in the
//! docs that fixes it, or the word that it is a guess. None has been tuned on a real machine with more than two cores.

use std::time::Duration;

// Searching and sleeping.

/// An idle worker searches for this long without having earned it: about a sleep's system calls. `trickle`.
pub(crate) const FREE_SEARCH: Duration = Duration::from_micros(2);
/// It earns a microsecond of search for this many of work. `curve-serial`.
pub(crate) const WORK_PER_SEARCH: u32 = 4;
/// The most search that it can save up by working. `curve-loops` and `curve-barrier` want more, `curve-serial` less.
pub(crate) const MOST_SAVED_SEARCH: Duration = Duration::from_micros(60);
/// About what it takes to get work going on another core. Thieves stay out of a loop that expects to be shorter
/// (`short-10000`), and let tiny jobs gather for this long (`spawn-outside`).
pub(crate) const WAKE_TIME: Duration = Duration::from_micros(10);
/// How many sleepers one thread wakes when there are many to wake, and how many helpers a loop's runner offers.
/// `curve-serial`.
pub(crate) const WAKE_BRANCHES: usize = if cfg!(marline_loom) { 1 } else { 3 };
/// How many other workers one round of a search looks at, however many there are. `counts-tree`.
pub(crate) const VICTIMS_PER_ROUND: usize = 4;
/// How often a worker looks for an answer to its requests, before it takes the forks with a fence. `counts-loop`.
pub(crate) const LOOKS_FOR_ANSWER: usize = 8;
/// How many forks a worker that has been idle queues at once. That covers the descent of a recursion to its first leaf,
/// which may compute for long. `counts-tree`.
pub(crate) const EAGER_FORKS: u8 = if cfg!(marline_loom) { 1 } else { 8 };
/// About twenty cache misses. Shorter jobs are stolen in batches. `spawn-outside`.
pub(crate) const TINY: Duration = Duration::from_micros(1);
/// The most tiny jobs that are stolen at once. `spawn-outside`.
pub(crate) const LARGEST_BATCH: usize = 256;
/// No more siblings than this start in reverse, since putting them in order costs a pop and a push for each. A guess.
pub(crate) const FEW_JOBS: usize = 16;
/// This bounds how long a sleeping thread that has the first of a million waiters is kept waiting for the last. A
/// guess.
pub(crate) const WAKES_PER_BATCH: usize = 1024;

// Polling before a park.

/// How often a wait looks for its end before it parks: a microsecond or two. `counts-ping-pong`.
pub(crate) const LOOKS_BEFORE_PARKING: usize = 64;
/// How often a plain thread that waits on a channel then yields its core. The other end is usually about to act, and a
/// park and a wake would take ten times as long as a message does. `calls`.
pub(crate) const YIELDS_BEFORE_PARKING: usize = 32;
/// The spin-loop hints between tries at a lock, which add up to about what parking would take. A guess.
pub(crate) const LOCK_PAUSES: [u32; 5] = [4, 8, 16, 32, 64];
/// A plain thread stays away from the busy lock of a channel with this capacity or more. `calls`.
pub(crate) const ROOM_FOR_A_RUN: usize = 32;
/// A ticket's holder polls for this long if its turn is near. `curve-tickets`.
pub(crate) const LONGEST_TICKET_POLL: Duration = Duration::from_micros(200);

// Sharing a thread.

/// How long a computation keeps its thread from other fibers, the oldest job waits for its turn, and a waiter may lose
/// a lock before it is starving. A step of a simulation's clock takes as long. `frames`.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(1);
/// In a long queue for a lock, a waiter is starving only after this long for each contender. `mutex`.
pub(crate) const PATIENCE_PER_CONTENDER: Duration = Duration::from_micros(100);
/// How long work of a higher priority may keep that of a lower one from running. The docs of `Priority` give it.
pub(crate) const AGEING: Duration = Duration::from_millis(50);
/// A second job that starts out of order, and computes, puts off the next for this many times `AGEING`. A guess.
pub(crate) const CROWDING: u32 = 16;
/// Turns for the oldest job come a time slice later for each `.0` in the square of the worker's parked parents, of
/// which at most `.1` count. A guess.
pub(crate) const TURN_BACKOFF: (u64, u64) = (16, 40);
/// How many dispatches, waits that end by polling, or quick calls that could have waited go by before a worker reads
/// the clock and looks at its timers and at jobs from outside. `ping-pong`.
pub(crate) const DISPATCHES_PER_TICK: u8 = 32;
/// A fiber that has just got the thread, or has it alone, makes this many calls that might wait before it looks for
/// others. One that parks at nearly every call thus never reads the clock. `ping-pong`.
pub(crate) const CALLS_BEFORE_FIRST_LOOK: u8 = 3;
/// While looks at the clock come closer together than this, the number of calls between them doubles. A guess.
pub(crate) const QUICK_CALLS: Duration = Duration::from_micros(50);
/// How much waiting work a worker has before more is held back: the items of a loop, the parents that jobs from outside
/// leave parked, and the tickets ahead of a holder that polls. The docs of `parallel` give it.
pub(crate) const IN_FLIGHT_PER_WORKER: usize = 4;
/// A worker that has more tasks than this waiting for initialisers leaves new jobs to the others. A guess.
pub(crate) const MOST_AWAITING_ONCE: u64 = 2;
/// A task that has waited for this long is not about to resume, and its worker goes back into service. A guess.
pub(crate) const LONGEST_RESERVATION: Duration = Duration::from_millis(20);

/// Scores of a call site of `block_on`, which lets other tasks go first while the score is positive: the most that the
/// site earns by having to wait, the score at which it tries without, and that which it falls to if going last does not
/// help. `server`.
pub(crate) const FUTURE_SCORES: [i8; 3] = [8, 64, -32];

// Placement.

/// How long a job is left for a busy worker that has less load. `arrivals`.
pub(crate) const PATIENCE: Duration = Duration::from_millis(2);
/// A few time slices of the system, for which any thread may be preempted. A batch is left this long for a worker that
/// is far behind (`arrivals`), and a worker that has ended no task for this long is held up. What has no wake of its
/// own is tried again this often: getting a stack, and ending a cancelled scope whose jobs are still queued.
pub(crate) const SYSTEM_SLICES: Duration = Duration::from_millis(12);
/// How long a job is left for an idle worker, which lacks only a core or a stack. A batch of jobs that would only wait
/// for permits is left this long for a busy one. `permits`.
pub(crate) const LONG_PATIENCE: Duration = Duration::from_millis(200);
/// How many partners a resident keeps on its worker: a reader and a writer, say. `curve-pairs`.
pub(crate) const PARTNERS: u32 = 2;
/// Loads that differ by no more than one part in this many are even enough, which saves most of the deferring in a
/// large batch. `parked`.
pub(crate) const TOLERANCE: u32 = 16;
/// Stop taking turns once a worker has this many tasks waiting for permits. Each turn costs a wake, and so long a queue
/// means that the holders are not using the CPU. `scaling`.
pub(crate) const MOST_QUEUED_IN_TURNS: u32 = 64;

// Loops and graphs.

/// A loop has about this many blocks, or one for each item if it is shorter. The docs of `parallel` give it.
pub(crate) const BLOCKS: usize = 1000;
/// The longest block of a loop that may end early, and so may be endless. A guess.
pub(crate) const LONGEST_SEARCH_BLOCK: usize = 1 << 14;
/// A claim costs as much as a hundred vectorised items. So a runner that finds a short loop's blocks cheap claims as
/// many as take this long, with at most this many items. `short-10000`.
pub(crate) const CHEAP_RUN: (Duration, usize) =
    (Duration::from_micros(if cfg!(debug_assertions) { 30 } else { 2 }), 256);
/// How much longer a run may be than the last, which is all that the runner has seen of the items' cost. A guess.
pub(crate) const RUN_GROWTH: usize = 16;
/// A longer block is cut to a multiple of this length, so that a vectorised loop has no slow tail. A guess.
pub(crate) const ROUND_BLOCK_LEN: usize = 64;
/// A cut between ranges of blocks is rounded to at most one part in this many of their length. A guess.
pub(crate) const CUT_PRECISION: usize = 4;
/// An output of more bytes than this is bulky: it is merged as it comes, and never kept item by item. A guess.
pub(crate) const LARGEST_SMALL_OUTPUT: usize = 64;
/// How many of a loop's latest bulky outputs are searched for one to merge with. A guess.
pub(crate) const PIECES_SEARCHED: usize = 256;
/// How many regions may nest on a thread's own stack, whose size is not known, before a loop moves off it. A guess.
pub(crate) const DEEPEST_ON_THREAD_STACK: usize = 16;
/// The dependents of a node are shared out as a fan if there are more than this. `graph`.
pub(crate) const FAN_LEN: usize = 8;

// Sorts.

/// A slice of at most this length is left to std. A guess.
pub(crate) const SERIAL_SORT_LEN: usize = 2048;
/// The most that a stable sort leaves to std at once. Each halving of this costs a pass, and none is interrupted. A
/// guess.
pub(crate) const LONGEST_SORT_PIECE: usize = 1 << 20;
/// How much of a pass over a long slice is one item of a loop. A guess.
pub(crate) const SORT_CHUNK_LEN: usize = 1 << 14;
/// The fewest and the most chunks of a parallel partition, each of which has a pivot of its own. Guesses.
pub(crate) const FEWEST_PIVOTS: usize = 4;
pub(crate) const MOST_PIVOTS: usize = 64;
/// How many elements a parallel partition samples for each pivot. A guess.
pub(crate) const SAMPLES_PER_PIVOT: usize = 32;
/// The size of a sample, for a single pivot or for the slice's trend. A guess.
pub(crate) const SAMPLE_LEN: usize = 63;
/// A sorted run of at most this length is merged by moving its elements to their places. A guess.
pub(crate) const SHORT_SORTED_RUN: usize = 16;
/// A merge swaps, and does not rotate, if its shorter run is at least one part in this many of the whole. A guess.
pub(crate) const EVEN_MERGE_DIVISOR: usize = 4;

// Memory.

/// Stacks and their unused pages go back to the system once nobody has wanted them for this long. A guess.
pub(crate) const IDLE_PERIOD: Duration = Duration::from_millis(250);
/// How many free stacks are given back at once, and how many parked ones a worker trims. They bound the pause. Guesses.
pub(crate) const TRIM_BATCH: usize = 256;
pub(crate) const PARKED_TRIM_BATCH: usize = 32;
/// A worker that has this many free stacks gives half of them to the pool. `parked`.
pub(crate) const CACHED_STACKS: usize = 64;
/// How many free stacks a worker keeps while it sleeps. A guess.
pub(crate) const STACKS_KEPT_ASLEEP: usize = 2;
/// A worker whose cache is empty fetches one stack for this many that it has in use. `parked`.
pub(crate) const IN_USE_PER_FETCHED: usize = 16;
/// The most free stacks in the pool that belongs to no scheduler, which no thread is there to trim. That is 32 with one
/// thread's spare. A guess.
pub(crate) const STACKS_KEPT_FOR_LOANS: usize = 31;
/// A new mapping adds at most one part in this many to the stacks that there are. Under `mlockall` or strict
/// overcommit the process is charged for all of it at once, however little is used. A guess.
pub(crate) const SLAB_GROWTH_DIVISOR: usize = 8;
/// The fewest stacks in a new mapping, if they fit. A guess.
pub(crate) const FEWEST_STACKS: usize = 4;
/// Mappings grow up to this many bytes, so that a million stacks take about a thousand of them. A guess.
pub(crate) const LARGEST_SLAB: usize = if usize::BITS >= 64 { 1 << 30 } else { 1 << 24 };
/// The size of a stack's guard. A C function with a large frame and no stack probes would step over one page. A guess.
pub(crate) const STACK_GUARD: usize = 64 * 1024;
/// Room beyond the size asked for: for the library's own frames, and for children that run on their parent's stack. A
/// guess.
pub(crate) const STACK_MARGIN: usize = 64 * 1024;
/// How much of a new stack can be used before it first grows. A guess.
#[cfg(windows)]
pub(crate) const FIRST_COMMIT: usize = 8 * 1024;

// Hiding panics, and fencing other threads.

/// How many tokens there are for hiding panics. Half are kept thrown while they are in demand, so that most users need
/// not wait for the helper. A guess.
pub(crate) const PANIC_TOKENS: usize = 16;
/// While any token is thrown, `thread::panicking` is slower in the whole process. So the helper finishes them all once
/// they have gone unused for this long. A guess.
pub(crate) const TOKEN_LINGER: Duration = Duration::from_millis(2);
/// A process with several threads registers for the fence once it has lasted this long, which is a few times what
/// registering can add to its life. A guess.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) const REGISTER_FENCE_AFTER: Duration = Duration::from_millis(50);
/// A fence that takes this long is slow. One takes microseconds on Linux, and milliseconds on gVisor. A guess.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) const SLOW_FENCE: Duration = Duration::from_millis(1);
/// One slow fence may only have been preempted, but so many in a row show that the system is slow. A guess.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) const MOST_SLOW_FENCES: u32 = 8;

// Regions.

/// A look for a cancellation that passes more unlinked regions than this links them, so that no depth is walked again
/// and again. A guess.
pub(crate) const LONGEST_WALK: usize = 32;
/// How many bindings the look-up of a task variable may have to follow. The next `bind` makes a table in their place. A
/// guess.
pub(crate) const LONGEST_CHAIN: u8 = 8;

// Threads and reports.

/// How long a pooled thread waits for more work before it ends. A wait that outlasts its sweep gets another this often,
/// which keeps that thread. A guess.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How long a dump waits for a worker's backtraces, and a simulation for another thread to end a wait. A guess.
pub(crate) const PATIENCE_WITH_THREADS: Duration = Duration::from_secs(2);
/// How long a scheduler that a panic drops waits in silence. Its docs give this.
pub(crate) const PATIENCE_AFTER_PANIC: Duration = Duration::from_secs(3);
/// How long a stall, or a lack of stacks, lasts before it is reported. The docs of `on_stall` give it.
pub(crate) const STALL: Duration = Duration::from_secs(10);
/// The most threads that sweep queues or report stalls at a time. User code that blocks may hold some. A guess.
pub(crate) const MOST_SPARE_THREADS: usize = 16;
/// After a sweep, the next waits for this many times as long as that took, which bounds their share of a core. A guess.
pub(crate) const REST_AFTER_SWEEP: u32 = 4;
/// How many yields in a row take no time in a simulation. A guess.
pub(crate) const FREE_YIELDS: u32 = 10_000;

use marline::sync::TicketQueue;

fn main() {
    let (queue, local) = (TicketQueue::new(), 1);
    queue.take().on_call(|| assert_eq!(local, 1)); // Wrong.
    queue.take().on_call(move || assert_eq!(local, 1));
}

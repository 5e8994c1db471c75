use marline::sync::TicketQueue;

fn main() {
    let ticket = TicketQueue::new().take();
    ticket.done();
    ticket.wait(); // Wrong.
}

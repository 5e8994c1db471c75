//! Runs every primitive and construct at N and at 10N waiters, levels or items, and flags each whose cost per
//! operation more than doubles.
//!
//! A linear cost gives a ratio near 1 and a quadratic one a ratio near 10, so all that matters is that nothing else
//! comes to a factor of two. [`measure`] says how caches and a busy machine are kept out of the figures.

mod constructs;
mod measure;
mod trees;
mod waits;

use std::env;
use std::process::{Command, ExitCode, Stdio};

use measure::{Case, Costs, GROWTH};

const USAGE: &str = "\
Usage: scaling [--list] [WORD...]

Measures the cases whose names contain every WORD, and prints a Markdown table.
The exit status is 1 if any is flagged.";

/// Measures one case, by its whole name, in this process. A case that hangs or aborts then costs only its own row.
const CHILD_OPTION: &str = "--child";

fn main() -> ExitCode {
    let mut cases: Vec<Case> = [waits::cases(), constructs::cases(), trees::cases()].into_iter().flatten().collect();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (options, words): (Vec<&str>, Vec<&str>) =
        arguments.iter().map(String::as_str).partition(|argument| argument.starts_with('-'));
    cases.retain(|case| words.iter().all(|word| case.name.contains(word)));
    if cases.is_empty() {
        eprintln!("no case matches {words:?}");
        return ExitCode::from(2);
    }
    match options[..] {
        [] => return print_table(&cases),
        ["--list"] => cases.iter().for_each(|case| println!("{}", case.name)),
        ["--help" | "-h"] => println!("{USAGE}"),
        [CHILD_OPTION] => {
            let case = cases.iter().find(|case| words == [&case.name]).expect("the parent passes a whole name");
            let costs = case.measure();
            println!("{} {}", costs.small, costs.large);
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn print_table(cases: &[Case]) -> ExitCode {
    println!("| Case | N | ns each at N | ns each at {GROWTH}N | Ratio | |");
    println!("|---|--:|--:|--:|--:|---|");
    let mut flagged = 0;
    for case in cases {
        let outcome = measure_in_child(case);
        let cells = match &outcome {
            Ok(costs) => {
                let verdict = if costs.is_linear() { "" } else { "**grows**" };
                format!("{:.0} | {:.0} | {:.2} | {verdict}", costs.small, costs.large, costs.ratio())
            }
            Err(reason) => format!("| | | **{reason}**"),
        };
        println!("| {} | {} | {cells} |", case.name, case.size);
        flagged += usize::from(!outcome.is_ok_and(|costs| costs.is_linear()));
    }
    println!("\n{flagged} of {} cases flagged.", cases.len());
    if flagged == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn measure_in_child(case: &Case) -> Result<Costs, String> {
    let program = env::current_exe().expect("this program has a path");
    let child = Command::new(program).args([CHILD_OPTION, &case.name]).stderr(Stdio::inherit()).output();
    let output = child.expect("this program can start itself");
    let figures: Vec<f64> = String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect();
    match figures[..] {
        [small, large] if output.status.success() => Ok(Costs { small, large }),
        _ => Err(measure::describe_failure(output.status)),
    }
}

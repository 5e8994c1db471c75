//! The Markdown tables. Each row is printed as soon as it is known, so a run that is cut short still leaves its figures.

use crate::measure::Setting;

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure is only published.
    None,
    AtMost(f64),
    AtLeast(f64),
}

/// One of marline's figures.
pub struct Figure<'a> {
    pub meaning: &'a str,
    pub value: f64,
    pub decimals: usize,
    pub target: Target,
    /// The peer's figure, and whatever else helps to read this one.
    pub context: String,
}

#[derive(Default)]
pub struct Table {
    columns: Vec<&'static str>,
    met: usize,
    missed: usize,
}

impl Table {
    pub fn figure(&mut self, setting: Setting, figure: Figure) {
        let Figure { meaning, value, decimals, target, context } = figure;
        let [target, verdict] = self.judge(value, target);
        let cells = [
            ("Figure", meaning.to_owned()),
            ("marline", format!("{value:.decimals$}")),
            ("Target", target),
            ("Verdict", verdict),
            ("Context", context),
        ];
        self.row(setting, &cells);
    }

    /// Counts a target as met or missed, and gives the cells for it and for the verdict.
    pub fn judge(&mut self, value: f64, target: Target) -> [String; 2] {
        let (target, is_met) = match target {
            Target::None => return Default::default(),
            Target::AtMost(bound) => (format!("≤ {bound}"), value <= bound),
            Target::AtLeast(bound) => (format!("≥ {bound}"), value >= bound),
        };
        self.met += usize::from(is_met);
        self.missed += usize::from(!is_met);
        [target, if is_met { "met" } else { "**missed**" }.to_owned()]
    }

    /// Prints cells, each of which names its column. A row with other columns than the last begins a new table.
    pub fn row(&mut self, setting: Setting, cells: &[(&'static str, String)]) {
        let (columns, cells): (Vec<_>, Vec<&str>) = cells.iter().map(|(column, cell)| (*column, &**cell)).unzip();
        if columns != self.columns {
            println!("\n| Workload | Mode | Workers | {} |", columns.join(" | "));
            println!("|---|---|--:|{}", "---|".repeat(columns.len()));
        }
        println!("| {} | {} | {} | {} |", setting.workload, setting.mode.name(), setting.workers, cells.join(" | "));
        self.columns = columns;
    }

    pub fn finish(self) {
        println!("\n{} of {} targets met.", self.met, self.met + self.missed);
    }
}

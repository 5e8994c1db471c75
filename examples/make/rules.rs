//! Reads the list of rules.

use std::collections::HashMap;

/// A file's position in [`Rules::files`].
pub type FileId = usize;

/// A target, or a source if it has no rule. A rule without commands only gives a name to its inputs.
#[derive(Default)]
pub struct File<'text> {
    pub path: &'text str,
    pub has_rule: bool,
    pub inputs: Vec<FileId>,
    pub pools: Vec<&'text str>,
    pub commands: Vec<&'text str>,
}

#[derive(Default)]
pub struct Rules<'text> {
    /// In the order in which they are first mentioned.
    pub files: Vec<File<'text>>,
    /// Each with its size.
    pub pools: Vec<(&'text str, usize)>,
    ids: HashMap<&'text str, FileId>,
}

impl<'text> Rules<'text> {
    /// An error starts with the number of its line.
    pub fn parse(text: &'text str) -> Result<Rules<'text>, String> {
        let (mut rules, mut current) = (Rules::default(), None);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let content = line.trim();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            if line.starts_with([' ', '\t']) {
                let target: FileId = current.ok_or_else(|| format!("{number}: a command comes before any target"))?;
                rules.files[target].commands.push(content);
            } else if let ["pool", name, size] = content.split_whitespace().collect::<Vec<_>>()[..]
                && !content.contains(':')
            {
                let size = size.parse().map_err(|_| format!("{number}: the size of pool {name} is not a number"))?;
                rules.pools.push((name, size));
                current = None;
            } else {
                current = Some(rules.add_rule(content).map_err(|error| format!("{number}: {error}"))?);
            }
        }
        Ok(rules)
    }

    fn add_rule(&mut self, line: &'text str) -> Result<FileId, String> {
        let (path, inputs) = line.split_once(':').ok_or("expected `target: inputs`, or an indented command")?;
        let path = path.trim_end();
        if path.is_empty() || path.contains(char::is_whitespace) {
            return Err("a rule has exactly one target".into());
        }
        let target = self.id_of(path);
        if std::mem::replace(&mut self.files[target].has_rule, true) {
            return Err(format!("{path} has a rule already"));
        }
        let (inputs, pools) = inputs.split_once('|').unwrap_or((inputs, ""));
        self.files[target].pools = pools.split_whitespace().collect();
        self.files[target].inputs = inputs.split_whitespace().map(|input| self.id_of(input)).collect();
        Ok(target)
    }

    fn id_of(&mut self, path: &'text str) -> FileId {
        *self.ids.entry(path).or_insert_with(|| {
            self.files.push(File { path, ..File::default() });
            self.files.len() - 1
        })
    }

    /// The goals and all that they are made from, in order. With no goals, that is every file.
    pub fn needed_for(&self, goals: &[String]) -> Result<Vec<FileId>, String> {
        let find = |goal: &String| self.ids.get(&**goal).copied().ok_or_else(|| format!("no rule mentions {goal}"));
        let mut to_visit = goals.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let mut is_needed = vec![goals.is_empty(); self.files.len()];
        while let Some(file) = to_visit.pop() {
            if !std::mem::replace(&mut is_needed[file], true) {
                to_visit.extend(&self.files[file].inputs);
            }
        }
        Ok((0..self.files.len()).filter(|&file| is_needed[file]).collect())
    }
}

//! Finds the targets that are out of date, asking the system about each file once and about many at a time.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use marline::dag::{Dag, Inputs, Node};

use crate::Result;
use crate::rules::{File, FileId, Rules};

/// When a file last changed. One that is about to be made is newer than any other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Missing,
    Modified(SystemTime),
    Stale,
}

/// A rule may come before those of its inputs, so the nodes find each other through the run's context.
type Nodes = [Option<Node<Age>>];

/// Those of `needed` that must be made. The inputs of each needed file are needed too.
pub fn find(rules: &Rules, needed: &[FileId]) -> Result<Vec<FileId>> {
    let mut graph = Dag::builder();
    let mut nodes = vec![None; rules.files.len()];
    for &id in needed {
        let file = &rules.files[id];
        nodes[id] = Some(graph.try_node(file.path, move |run| age(file, run)));
    }
    for &id in needed {
        rules.files[id].inputs.iter().for_each(|&input| graph.edge(node_of(&nodes, input), node_of(&nodes, id)));
    }
    let ages = graph.build()?.run(&nodes[..])?;
    Ok(needed.iter().copied().filter(|&id| *ages.get(node_of(&nodes, id)) == Age::Stale).collect())
}

fn node_of(nodes: &Nodes, file: FileId) -> Node<Age> {
    nodes[file].expect("every needed file has a node")
}

fn age(file: &File, run: &Inputs<Nodes>) -> Result<Age> {
    let own = modified(Path::new(file.path))?.map_or(Age::Missing, Age::Modified);
    let newest_input = file.inputs.iter().map(|&input| *run.get(node_of(run.context(), input))).max();
    let newest = newest_input.map_or(own, |input| input.max(own));
    match own {
        Age::Missing if !file.has_rule => Err("no such file, and no rule to make it".into()),
        _ if file.commands.is_empty() => Ok(newest),
        Age::Modified(_) if newest == own => Ok(own),
        _ => Ok(Age::Stale),
    }
}

/// `None` if there is no such file.
pub fn modified(path: &Path) -> io::Result<Option<SystemTime>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        metadata => metadata?.modified().map(Some),
    }
}

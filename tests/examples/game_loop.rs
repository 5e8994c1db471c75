use super::*;

const BIRDS: [char; 4] = ['<', '>', '^', 'v'];

fn picture(dir: &Sandbox, frames: &str, birds: &str, workers: &str) -> String {
    let run = Run::of(dir.command("game_loop", &[frames, birds]).env("MARLINE_WORKERS", workers));
    assert_eq!((run.status, run.stderr.as_str()), (0, ""));
    let (text, last_line) = (run.text(), format!("{frames} frames shown on thread main\n"));
    text.strip_suffix(&last_line).unwrap_or_else(|| panic!("{text}")).to_owned()
}

#[test]
fn ends_on_the_same_picture_at_any_worker_count() {
    let dir = Sandbox::new("game-same");
    let alone = picture(&dir, "20", "100", "1");
    assert!(alone.lines().map(str::len).eq([78; 22]));
    assert!((50..=100).contains(&alone.matches(BIRDS).count()), "{alone}");
    for workers in ["2", "8"] {
        assert_eq!(picture(&dir, "20", "100", workers), alone);
    }
    assert_ne!(picture(&dir, "25", "100", "2"), alone, "the birds do not move");
}

#[test]
fn the_last_frame_has_all_the_terrain() {
    let terrain = picture(&Sandbox::new("game-terrain"), "1", "0", "2");
    assert!(!terrain.contains('?') && !terrain.contains(BIRDS) && terrain.contains([':', '.']), "{terrain}");
}

#[test]
fn rejects_bad_arguments() {
    let dir = Sandbox::new("game-usage");
    for arguments in [&["0"][..], &["many"], &["1", "100001"], &["1", "2", "3"]] {
        dir.run("game_loop", arguments).assert_fails(2, "usage: game_loop");
    }
}

#[test]
#[cfg(feature = "chrome-trace")]
fn traces_every_node_of_every_frame() {
    let dir = Sandbox::new("game-trace");
    assert_eq!(dir.run("game_loop", &["--trace", "trace.json", "3", "50"]).status, 0);
    let events: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(dir.0.join("trace.json")).unwrap()).unwrap();
    for node in ["index", "steer", "wind", "move", "terrain", "draw", "present"] {
        let ends = events.iter().filter(|event| event["name"] == node && event["args"]["ran until"] == "its end");
        assert_eq!(ends.count(), 3, "{node}");
    }
    dir.run("game_loop", &["--trace", "missing/trace.json"]).assert_fails(1, "missing/trace.json");
}

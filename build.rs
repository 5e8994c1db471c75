//! Picks the switch back end and detects the compiler settings that affect it, so that no source file has to.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let back_ends = r#""x86_64_sysv", "x86_64_windows", "aarch64", "riscv64", "boost""#;
    println!("cargo::rustc-check-cfg=cfg(switch, values({back_ends}))");
    println!(r#"cargo::rustc-check-cfg=cfg(sanitizer, values(none(), "address", "thread"))"#);
    println!(r#"cargo::rustc-check-cfg=cfg(unwind_tables, values("always", "for_panics", "never"))"#);
    println!("cargo::rustc-check-cfg=cfg(apx)");

    // `cfg(sanitize)` itself may be named only on nightly.
    let sanitizers = env::var("CARGO_CFG_SANITIZE").unwrap_or_default();
    if let Some(name) = sanitizers.split(',').find(|name| ["address", "thread"].contains(name)) {
        println!("cargo::rustc-cfg=sanitizer");
        println!(r#"cargo::rustc-cfg=sanitizer="{name}""#);
    }

    println!(r#"cargo::rustc-cfg=unwind_tables="{}""#, unwind_tables());
    if may_use_apx() {
        println!("cargo::rustc-cfg=apx");
    }

    match back_end() {
        Some(name) => println!(r#"cargo::rustc-cfg=switch="{name}""#),
        None => println!(
            "cargo::error=marline has no context switch for {}. It supports Linux on x86_64, aarch64, riscv64, x86, \
             arm and armv7; macOS, iOS and Android on aarch64 and x86_64; and Windows and FreeBSD on x86_64",
            env::var("TARGET").unwrap_or_default()
        ),
    }
}

fn target(key: &str) -> String {
    env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default()
}

/// What follows `name` in each use of that code generation option, such as `=native` for `target-cpu`.
fn codegen_option(name: &str) -> Vec<String> {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().replace('_', "-");
    let value = |flag: &str| {
        let option = flag.trim_start_matches("-C").trim_start_matches("--codegen=");
        option.strip_prefix(name).map(str::to_owned)
    };
    flags.split('\x1f').filter_map(value).collect()
}

/// When the compiler gives every function an unwind table. A build script is not told whether panics unwind.
fn unwind_tables() -> &'static str {
    match codegen_option("force-unwind-tables").last().map(String::as_str) {
        Some("=no" | "=n" | "=off" | "=false") => "never",
        Some(_) => "always",
        None if ["linux", "android"].contains(&&*target("OS")) => "always",
        None => "for_panics",
    }
}

/// Whether the compiler may use the registers that Intel's APX adds. A wrong yes costs only a call for each switch.
fn may_use_apx() -> bool {
    // A stable compiler does not report `apxf`. Every processor that has it also has `avxvnniint16`, and few others do,
    // so that catches `target-cpu=native` and processors to come. A flag may turn it off, so the flags are read too.
    let signs = ["apxf", "egpr", "avxvnniint16", "diamondrapids", "novalake"];
    let settings = [codegen_option("target-cpu"), codegen_option("target-feature"), vec![target("FEATURE")]].concat();
    let mut names = settings.iter().flat_map(|list| list.split(['=', ',']));
    target("ARCH") == "x86_64" && names.any(|name| signs.contains(&name.trim_start_matches('+')))
}

/// docs/platforms.md says why the other architectures of the `context` crate are left out.
fn back_end() -> Option<&'static str> {
    let triple = env::var("TARGET").unwrap_or_default();
    // The `context` crate goes by this, so it does not know `thumbv7neon` or `arm64e`, say.
    let has_boost = ["x86_64", "aarch64", "i586", "i686", "arm", "armv7"].contains(&triple.split('-').next()?);
    let wants_boost = has_boost && env::var_os("CARGO_FEATURE_BOOST_CONTEXT").is_some();
    match (&*target("ARCH"), &*target("OS"), &*target("POINTER_WIDTH")) {
        ("x86_64", "windows", "64") => Some("x86_64_windows"),
        ("x86_64" | "aarch64", "linux" | "macos", "64") if wants_boost => Some("boost"),
        ("x86_64", "linux" | "android" | "macos" | "ios" | "freebsd", "64") => Some("x86_64_sysv"),
        ("aarch64", "linux" | "android" | "macos" | "ios", "64") => Some("aarch64"),
        ("riscv64", "linux", "64") => Some("riscv64"),
        ("x86" | "arm", "linux", "32") if has_boost => Some("boost"),
        _ => None,
    }
}

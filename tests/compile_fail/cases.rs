//! Each program in `cases` fails with the errors in the file beside it, and so only at the lines marked as wrong.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}

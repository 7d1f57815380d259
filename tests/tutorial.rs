//! The code in docs/tutorial.md is that of examples/tutorial, which is compiled and run.

const PAGE: &str = include_str!("../docs/tutorial.md");

const FILES: [&str; 3] = [
    include_str!("../examples/tutorial/seats.rs"),
    include_str!("../examples/tutorial/main.rs"),
    include_str!("../examples/tutorial/tests.rs"),
];

#[test]
fn the_page_shows_each_file_of_the_example_and_no_other_code() {
    let blocks = PAGE.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
    assert_eq!(Vec::from_iter(blocks), FILES);
}

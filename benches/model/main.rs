//! The model compiler: how its time grows, and what outlining costs and saves. An argument picks one of the three.

mod compile_time;
mod growth;
mod outlining;
#[path = "../common/timing.rs"]
mod timing;

fn main() -> tilewright::Result<()> {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_wanted = |name| wanted.as_ref().is_none_or(|wanted| wanted == name);
    if is_wanted("growth") {
        growth::report()?;
    }
    if is_wanted("compile_time") {
        compile_time::report();
    }
    if is_wanted("outlining") {
        outlining::report()?;
    }
    Ok(())
}

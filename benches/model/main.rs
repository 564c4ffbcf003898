//! The model compiler: how its time grows, and what outlining costs and saves. An argument picks one of the two.

mod growth;
mod outlining;

fn main() -> tilewright::Result<()> {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if wanted.as_deref() != Some("outlining") {
        growth::report()?;
    }
    if wanted.as_deref() != Some("growth") {
        outlining::report()?;
    }
    Ok(())
}

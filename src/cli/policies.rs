//! `standin policies`.

use std::process::ExitCode;

use serde_json::json;

use super::output;
use crate::{
    app::{Failure, Outcome},
    source::{builtin, file},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print this policy, with all that it includes, to copy and edit
    name: Option<String>,

    /// Print the JSON Schema of a policy file, for editors
    #[arg(long, conflicts_with_all = ["name", "json"])]
    schema: bool,

    /// Print an object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    if args.schema {
        output::line(serde_json::to_string_pretty(&file::schema())?)?;
    } else if let Some(name) = args.name.map(|name| name.trim().to_ascii_lowercase()) {
        let text = builtin::standalone(&name).map_err(Failure::new)?;
        match args.json {
            true => output::json(&json!({ "name": name, "text": text }))?,
            false => output::line(text.trim_end())?,
        }
    } else {
        for (name, text) in builtin::listed() {
            let description = builtin::description(text);
            match args.json {
                true => output::json(&json!({ "name": name, "description": description }))?,
                false => output::line(format!("{name:17}{description}"))?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

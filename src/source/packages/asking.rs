//! Asks each installed tool, unless its last answer still holds. npm alone takes a good part of a
//! second, so answers are kept in the state folder. They have no login in them.

use std::{
    collections::BTreeMap,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::tool::{self, Answer, Tool};
use crate::{
    disk,
    source::outside::{self, Outside},
};

const KEPT: &str = "packages.json";
const MAX_KEPT: u64 = 1 << 20;
/// A tool that hangs must not hold up every start, nor be given up for good.
const RETRY: Duration = Duration::from_secs(600);
/// A version manager's shim stays the same when the tool behind it changes.
const REFRESH: Duration = Duration::from_secs(7 * 86_400);

pub struct Installed {
    pub tool: Tool,
    program: PathBuf,
    /// Its settings, whether or not they exist.
    pub files: Vec<PathBuf>,
    /// Its variables, as `NAME=value` lines.
    pub variables: Zeroizing<String>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    fingerprint: String,
    until: SystemTime,
    /// Or why there is none.
    answer: Result<Answer, String>,
}

impl Installed {
    pub fn find(tool: Tool, outside: &Outside) -> Option<Self> {
        let program = tool.programs.iter().find_map(|program| outside.find(program))?;
        let expand = |file: &String| {
            let (first, rest) = file.split_at(file.find('/').unwrap_or(file.len()));
            let base = match first {
                "" => String::new(),
                "~" => outside.variable("HOME")?,
                "$prefix" => program.parent()?.parent()?.to_str()?.to_owned(),
                _ => outside.variable(first.trim_start_matches('$'))?,
            };
            Some(PathBuf::from(base + rest)).filter(|path| path.is_absolute())
        };
        let files = tool.files.iter().filter_map(expand).collect();
        let is_read = tool::pattern(&tool.variables);
        let lines = outside.variables.iter().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| is_read.is_match(name))?;
            Some(format!("{name}={}\n", value.to_str()?))
        });
        Some(Self { variables: Zeroizing::new(lines.collect()), tool, program, files })
    }

    /// Changes with the program, its settings, and how they are read.
    fn fingerprint(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(tool::DATA.as_bytes());
        // Not even a password's hash is kept.
        let variables = tool::without_logins(&self.variables);
        let is_secret = |line: &&str| {
            let name = line.split('=').next().unwrap_or_default().to_ascii_lowercase();
            ["token", "password", "_auth"].iter().any(|ending| name.ends_with(ending))
        };
        variables.lines().filter(|it| !is_secret(it)).for_each(|it| hash.update(it.as_bytes()));
        for path in self.files.iter().chain([&self.program]) {
            let stamp = path.metadata().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
            hash.update(format!("{path:?}{:?}", stamp.ok()).as_bytes());
        }
        hex::encode(hash.finish())
    }

    fn ask(&self, outside: &Outside) -> io::Result<Answer> {
        if let Some(file) = self.files.iter().find(|file| file.exists() && !outside.has(file)) {
            return Err(io::Error::other(format!("{} is the project's", file.display())));
        }
        let mut said = self.variables.clone();
        for question in &self.tool.questions {
            let mut command = outside.command(&self.program);
            said.push_str(&outside::output(command.args(question).envs(&self.tool.asked_with))?);
        }
        Ok(self.tool.read(&said))
    }
}

/// Each tool's answer, in order. With no `state` folder, all are asked.
pub fn answers(
    tools: &[Installed],
    outside: &Outside,
    state: Option<&Path>,
) -> Vec<Result<Answer, String>> {
    let text = state.and_then(|state| disk::read_text(&state.join(KEPT), MAX_KEPT).ok());
    let mut kept: BTreeMap<String, Kept> =
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let now = SystemTime::now();
    let stale = tools.iter().map(|it| (it, it.fingerprint())).filter(|(it, fingerprint)| {
        kept.get(&it.tool.name).is_none_or(|old| old.fingerprint != *fingerprint || old.until < now)
    });
    let fresh: Vec<_> = std::thread::scope(|scope| {
        let asking = stale.map(|(installed, fingerprint)| {
            scope.spawn(move || {
                let answer = installed.ask(outside).map_err(|error| error.to_string());
                let until = now + if answer.is_ok() { REFRESH } else { RETRY };
                (installed.tool.name.clone(), Kept { fingerprint, until, answer })
            })
        });
        Vec::from_iter(asking).into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let changed = state.filter(|_| !fresh.is_empty());
    kept.extend(fresh);
    if let Some(Err(error)) = changed.map(|state| keep(&kept, state)) {
        tracing::debug!("cannot keep the package managers' answers: {error}");
    }
    let answer = |it: &Installed| kept.remove(&it.tool.name).map(|kept| kept.answer);
    tools.iter().map(answer).map(|it| it.unwrap_or(Ok(Answer::default()))).collect()
}

fn keep(kept: &BTreeMap<String, Kept>, state: &Path) -> io::Result<()> {
    disk::private_folder(state)?;
    disk::write_atomically(&state.join(KEPT), &serde_json::to_vec(kept)?, disk::PRIVATE)
}

//! Which proxies `standin allow` speaks to, and what it does with them.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    app::{
        Failure,
        allowed::{
            DEFAULT_NAME,
            allowance::{Allowance, Allowed},
            remembered::{List, Owner},
        },
        control::{self, Command, Reply},
        options::Folder,
    },
    cli::pending::proxies,
    environment,
    state::{State, run},
    terminal::Printable,
};

/// Short, because suspending the agent is a usual way to get at a shell.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Audience {
    state: PathBuf,
    project: Owner,
    /// The proxies that are meant.
    near: Vec<Running>,
    /// The runs of other projects.
    far: Vec<Running>,
}

struct Running {
    folder: PathBuf,
    /// `serve` has no project.
    owner: Option<Owner>,
}

/// What to tell the person.
#[derive(Default)]
pub struct Told {
    pub done: Vec<String>,
    pub notes: Vec<String>,
    pub failed: Vec<String>,
}

impl Running {
    fn at(folder: PathBuf) -> Option<Self> {
        control::is_listening(&folder).then(|| Self { owner: Owner::of_run(&folder), folder })
    }

    fn remembers(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.remembers)
    }
}

impl Audience {
    /// The project's runs, and `serve` if it is named or there are none. A `--name` or `--state`
    /// that was typed also picks the only run there is, wherever that works.
    pub fn find(folder: &Folder) -> Result<Self, Failure> {
        let mut audience = Self::around(folder.state()?, Owner::of_working_folder(true)?)?;
        let named = [
            (folder.state.is_some(), "STANDIN_STATE"),
            (folder.name != DEFAULT_NAME, "STANDIN_NAME"),
        ];
        let mut named = named.iter().filter(|(is_set, _)| *is_set).peekable();
        if named.peek().is_some() || audience.near.is_empty() {
            audience.near.extend(Running::at(audience.state.clone()));
        }
        let is_typed = named.any(|(_, variable)| environment::var(variable).is_none());
        match &audience.far[..] {
            [only] if is_typed && audience.near.is_empty() => {
                Self::of(&audience.state, &only.folder)
            }
            _ => Ok(audience),
        }
    }

    /// The project of the run in `folder`, or else `serve`.
    pub fn of(state: &Path, folder: &Path) -> Result<Self, Failure> {
        let audience = match Owner::of_run(folder) {
            Some(owner) => Self::around(state.to_owned(), owner)?,
            None => Self {
                state: state.to_owned(),
                project: Owner::of_working_folder(false)?,
                near: Running::at(state.to_owned()).into_iter().collect(),
                far: Vec::new(),
            },
        };
        match audience.near.is_empty() && !audience.project.remembers {
            true => Err(Failure::new("the proxy that wrote this log does not run here")),
            false => Ok(audience),
        }
    }

    fn around(state: PathBuf, project: Owner) -> Result<Self, Failure> {
        State::check_format(&state)?;
        let runs = run::folders(&state).into_iter().filter_map(Running::at);
        let (near, far) =
            runs.partition(|run| run.owner.as_ref().is_some_and(|owner| owner.key == project.key));
        Ok(Self { state, project, near, far })
    }

    pub fn allow(&self, wanted: &[Allowance], everywhere: bool) -> Result<Told, Failure> {
        let remembers =
            everywhere || self.near.is_empty() || self.near.iter().any(Running::remembers);
        let list = List::of(&self.state, (!everywhere).then_some(&self.project));
        if remembers {
            // Whatever is wrong with these is found before anything changes.
            State::open(&self.state)?;
            list.read()?;
        }
        let allowed = wanted.iter().cloned().map(|allowance| Allowed { allowance, everywhere });
        let (allowed, mut told) = (allowed.collect::<Vec<_>>(), Told::default());
        let called: Vec<_> = self.near.iter().chain(self.agents().filter(|_| everywhere)).collect();
        let replies = call(&called, || Command::Allow(allowed.clone()), &mut told);
        let outcomes: Vec<_> = (replies.into_iter())
            .filter_map(|reply| if let Reply::Added(all) = reply { Some(all) } else { None })
            .collect();

        let root = Printable(&self.project.root).to_string();
        let place = if everywhere { "every project" } else { &root };
        let how_long = match (remembers, called.is_empty()) {
            (false, _) => "until the proxy ends".to_owned(),
            (true, false) => format!("now, and whenever `standin agent` runs in {place}"),
            (true, true) => format!("whenever `standin agent` runs in {place}"),
        };
        let mut kept = Vec::new();
        for (position, allowance) in wanted.iter().enumerate() {
            let errors = outcomes.iter().filter_map(|all| all.get(position)?.as_ref().err());
            let errors: Vec<_> =
                errors.map(|why| format!("cannot allow {allowance}: {why}")).collect();
            if called.is_empty() || errors.len() < called.len() {
                told.done.push(format!("allowed {allowance} {how_long}"));
                kept.push(allowance.clone());
            }
            told.failed.extend(errors);
        }
        told.failed.dedup();
        if remembers && !kept.is_empty() {
            list.add(&kept)?;
        }
        if called.is_empty() {
            told.notes.push(format!("no sandbox is running in {root}"));
            let others = self.far.iter().filter_map(|run| run.owner.as_ref());
            told.notes
                .extend(others.map(|other| format!("one runs in {}", Printable(&other.root))));
        }
        Ok(told)
    }

    /// Ends whatever allows them here. With `everywhere`, other projects lose their own as well.
    pub fn remove(&self, unwanted: &[Allowance], everywhere: bool) -> Result<Told, Failure> {
        let mut told = Told::default();
        // The proxies come first, so that a damaged list keeps no host open.
        let mut remove = |proxies: Vec<&Running>, keep_own| {
            call(
                &proxies,
                || Command::Disallow { unwanted: unwanted.to_vec(), keep_own },
                &mut told,
            )
        };
        let mut replies = remove(self.near.iter().collect(), false);
        replies.extend(remove(self.agents().collect(), !everywhere));
        let mut removed: Vec<_> = allowed_in(replies).map(|allowed| allowed.allowance).collect();
        let shared = List::of(&self.state, None).remove(unwanted)?;
        let lists: Vec<_> = match everywhere {
            true => List::all(&self.state).collect(),
            false => vec![List::of(&self.state, Some(&self.project))],
        };
        for list in lists {
            removed.extend(list.remove(unwanted)?);
        }
        for allowance in unwanted {
            let is_in = |all: &[Allowance]| all.iter().any(|it| it.has_subject_of(allowance));
            if is_in(&shared) {
                told.done.push(format!("removed {allowance}, which was allowed in every project"));
            } else if is_in(&removed) {
                told.done.push(format!("removed {allowance}"));
            } else if told.notes.is_empty() {
                told.failed.push(format!(
                    "{allowance} is not in `standin allow --list`. What a policy or flag allows is changed there"
                ));
            }
        }
        Ok(told)
    }

    /// Each allowance that holds here, with where it holds.
    pub fn list(&self, told: &mut Told) -> Result<Vec<(Allowance, String)>, Failure> {
        let mut rows = Vec::new();
        for project in [None, Some(&self.project)] {
            let place = project.map_or("every project", |project| &project.root);
            let list = List::of(&self.state, project).read()?;
            rows.extend(list.into_iter().map(|allowance| (allowance, place.to_owned())));
        }
        let replies = call(&self.near.iter().collect::<Vec<_>>(), || Command::ListAllowed, told);
        for Allowed { allowance, .. } in allowed_in(replies) {
            if rows.iter().all(|(known, _)| *known != allowance) {
                rows.push((allowance, "until the proxy ends".to_owned()));
            }
        }
        Ok(rows)
    }

    /// Those of other projects.
    fn agents(&self) -> impl Iterator<Item = &Running> {
        self.far.iter().filter(|run| run.remembers())
    }
}

/// A suspended run finds the command in its socket when it goes on.
fn call(proxies: &[&Running], command: impl Fn() -> Command, told: &mut Told) -> Vec<Reply> {
    let folders: Vec<_> = proxies.iter().map(|proxy| proxy.folder.clone()).collect();
    let mut replies = Vec::new();
    for (folder, reply) in folders.iter().zip(proxies::call_each(&folders, command, PATIENCE)) {
        match reply {
            Ok(reply) => replies.push(reply),
            Err(error) if error.kind() == ErrorKind::TimedOut => told.notes.push(
                "a sandbox has yet to answer. If it is suspended, it obeys when it goes on".into(),
            ),
            Err(error) => told.failed.push(format!(
                "the proxy in {} does not answer ({error}): restart it",
                folder.display()
            )),
        }
    }
    replies
}

fn allowed_in(replies: Vec<Reply>) -> impl Iterator<Item = Allowed> {
    let list = |reply| if let Reply::Allowed(list) = reply { list } else { Vec::new() };
    replies.into_iter().flat_map(list)
}

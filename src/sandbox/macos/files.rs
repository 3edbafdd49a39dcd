//! A view, as the paths that may be read and written, with nothing shown in another's place.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::sandbox::{View, view::Writes};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    None,
    Read,
    Write,
}

/// All its paths are real ones.
pub struct Files {
    /// Each holds for all beneath it, until a longer path says otherwise. The root is among them.
    pub reach: BTreeMap<PathBuf, Reach>,
    /// Nothing at or beneath these can be written or made, whatever `reach` says.
    pub frozen: BTreeSet<PathBuf>,
    /// These must keep their names. Rules go by name, so a file whose folder was moved would
    /// escape its rule.
    pub pinned: BTreeSet<PathBuf>,
    /// The folders that are out of reach, but lead to what is not. `realpath` must examine them.
    pub on_the_way: BTreeSet<PathBuf>,
    /// Those of them that are above the working folder. Bun, and so Claude Code, lists each.
    pub listed: BTreeSet<PathBuf>,
    /// The folders in which the command may listen on Unix sockets, and dial them.
    pub own_sockets: Vec<PathBuf>,
    /// Where `--ssh` has its socket.
    pub signer: PathBuf,
}

impl Files {
    pub fn of(view: &View, share: &Path, share_link: &Path, temporary: &Path) -> Self {
        let home = view.private_home();
        let own = Vec::from_iter([temporary].into_iter().chain(home.map(|home| &*home.folder)));
        let named = view.boundary.paths().chain(&view.shown).map(PathBuf::as_path);
        let hidden = view.hidden.iter().chain(home.map(|home| &home.at)).map(PathBuf::as_path);
        let of_host = named.chain(hidden).chain([Path::new("/")]).map(|path| match path {
            _ if view.hidden_by(path).is_some() => (path, Reach::None),
            _ if view.may_write(path) => (path, Reach::Write),
            _ => (path, Reach::Read),
        });
        let of_sandbox = own.iter().map(|folder| (*folder, Reach::Write));
        let wanted = BTreeMap::from_iter(of_host.chain(of_sandbox).chain([(share, Reach::Read)]));
        let mut reach = BTreeMap::new();
        for (path, wanted) in wanted {
            if nearest(&reach, path) != Some(wanted) {
                reach.insert(path.to_owned(), wanted);
            }
        }

        let closed_above = |path: &Path| {
            let above = path.ancestors().filter(|it| nearest(&reach, it) == Some(Reach::None));
            Vec::from_iter(above.map(Path::to_owned))
        };
        let open = reach.iter().filter(|(_, reach)| **reach != Reach::None);
        let refused = view.replaced.iter().filter(|(_, it)| it.writes == Writes::Refused);
        let frozen = refused.map(|(path, _)| path).chain(&view.read_only).cloned();
        // A writable folder could otherwise be moved into another, and a link left in its place.
        let roots = view.boundary.writable.iter().map(PathBuf::as_path).chain(own.iter().copied());
        // Where all is writable, a host's socket could be moved in among the sandbox's own.
        let own_sockets = own.iter().filter(|_| view.boundary.is_closed);
        Self {
            frozen: frozen.chain([share_link.to_owned()]).collect(),
            pinned: view.pinned().into_iter().chain(roots).map(Path::to_owned).collect(),
            on_the_way: open.flat_map(|(path, _)| closed_above(path)).collect(),
            listed: closed_above(&view.working).into_iter().collect(),
            own_sockets: own_sockets.map(|folder| folder.to_path_buf()).collect(),
            signer: share.join("ssh/agent"),
            reach,
        }
    }

    pub fn may_read(&self, path: &Path) -> bool {
        nearest(&self.reach, path).is_some_and(|reach| reach != Reach::None)
    }
}

fn nearest(reach: &BTreeMap<PathBuf, Reach>, path: &Path) -> Option<Reach> {
    path.ancestors().find_map(|outer| reach.get(outer)).copied()
}

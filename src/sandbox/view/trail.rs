//! Resolves a path as the kernel would, and remembers the symbolic links on the way.

use std::path::{Component, Path, PathBuf};

/// Linux gives up after as many, so a longer chain leads to nothing that needs guarding.
const MAX_LINKS: usize = 40;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trail {
    pub links: Vec<PathBuf>,
    /// Where the path leads, whether or not anything is there.
    pub end: PathBuf,
}

impl Trail {
    pub fn follow(absolute: &Path) -> Self {
        let mut trail = Self::default();
        trail.walk(absolute);
        trail
    }

    fn walk(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = self.end.pop(),
                _ => self.end.push(component),
            }
            if let Ok(target) = self.end.read_link()
                && self.links.len() < MAX_LINKS
            {
                self.links.push(self.end.clone());
                self.end.pop();
                self.walk(&target);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/inner")).unwrap();
        symlink("second", root.join("first")).unwrap();
        symlink(root.join("real/inner"), root.join("second")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let links = vec![root.join("first"), root.join("second")];
        let expected = Trail { links, end: root.join("real/absent") };
        assert_eq!(Trail::follow(&root.join("first/../absent")), expected);
        assert_eq!(Trail::follow(&root.join("loop")).links.len(), MAX_LINKS);
    }
}

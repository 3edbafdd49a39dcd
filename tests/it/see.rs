//! The commands that show what a proxy did, and answer its questions.

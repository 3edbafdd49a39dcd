//! clearance's variables and programs.

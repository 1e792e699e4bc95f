//! The matchwire command.

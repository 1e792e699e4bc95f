//! Matchwire's shared-memory link.

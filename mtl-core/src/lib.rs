//! Matchwire's transport trait, matcher and protocols.

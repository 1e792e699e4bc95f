//! The conformance suite for Matchwire transports.

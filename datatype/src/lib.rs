//! Memory layouts compiled to resumable pack and unpack plans.

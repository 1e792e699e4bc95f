//! Starts the ranks of a Matchwire job and introduces them to each other.

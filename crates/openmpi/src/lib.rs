//! Matchwire as an Open MPI component.

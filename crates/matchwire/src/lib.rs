//! Tagged messages between the processes of a parallel job.

//! The real binary over real sockets. What official clients do with it is in `interop/`.

mod bad_input;
mod broker_conf;
mod cluster;
mod damage;
mod durability;
mod harness;
mod retention;
mod serving;

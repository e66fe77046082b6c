//! The numbers that name requests and their outcomes.

/// What a request asks for.
pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const FIND_BY_KEY: i32 = 12;
    pub const QUERY_GROUP_OFFSET: i32 = 14;
    pub const COMMIT_GROUP_OFFSET: i32 = 15;
    pub const PUT_TOPIC: i32 = 17;
    pub const RUNTIME_INFO: i32 = 28;
    pub const OFFSET_AT_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const VIEW_MESSAGE: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const GROUP_MEMBERS: i32 = 38;
    /// Sent by the broker: the producer should decide a transaction.
    pub const CHECK_TRANSACTION: i32 = 39;
    /// Sent by the broker: the client should divide the group's queues again.
    pub const REBALANCE: i32 = 40;
    pub const LOCK_QUEUES: i32 = 41;
    pub const UNLOCK_QUEUES: i32 = 42;
    pub const CHECK_SUBSCRIPTION: i32 = 46;
    pub const GET_KV: i32 = 101;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER: i32 = 106;
    pub const PUT_GROUP: i32 = 200;
    pub const WIPE_WRITE_PERMISSION: i32 = 205;
    pub const LIST_TOPICS: i32 = 206;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const RESET_OFFSETS: i32 = 222;
    pub const TOPICS_OF_CLUSTER: i32 = 224;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    /// [`SEND`] with one-letter field names.
    pub const SEND_COMPACT: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    /// A broker asks whether a name server still has its latest registration.
    pub const CHECK_REGISTRATION: i32 = 322;
    pub const SEND_REPLY: i32 = 324;
    pub const SEND_REPLY_COMPACT: i32 = 325;
    /// Sent by the broker: here is the reply to the client's request message.
    pub const DELIVER_REPLY: i32 = 326;
    pub const ADD_WRITE_PERMISSION: i32 = 327;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    pub const ASSIGNMENT: i32 = 400;
    pub const SET_CONSUME_MODE: i32 = 401;
    pub const BROKER_HEARTBEAT: i32 = 904;
    pub const POP: i32 = 200_050;
    pub const ACK: i32 = 200_051;
    pub const CHANGE_INVISIBLE_TIME: i32 = 200_053;
    pub const BATCH_ACK: i32 = 200_151;
}

/// How a request ended.
pub mod response {
    pub const OK: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const UNSUPPORTED: i32 = 3;
    pub const ILLEGAL_MESSAGE: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const NOTHING_NEW: i32 = 19;
    pub const PULL_AGAIN: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_EXPRESSION: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const NO_GROUP: i32 = 26;
    pub const BAD_PARAMETER: i32 = 29;
    pub const NO_MESSAGE: i32 = 208;
    pub const NOTHING_TO_POP: i32 = 210;
}

/// Bits of a pull's `sysFlag`.
pub mod pull_flag {
    /// The pull carries an offset to commit.
    pub const COMMIT: i32 = 1;
    /// The broker may hold the pull until a message arrives.
    pub const HOLD: i32 = 2;
    /// The pull carries its own filter expression.
    pub const EXPRESSION: i32 = 4;
}

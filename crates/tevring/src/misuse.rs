//! What safe code must not be able to write.
//!
//! Only a nightly compiler checks the error codes. So each case has a twin that differs in one
//! line and compiles, which shows that this line is why it fails.

/// Makes a pair of doctests of the shared lines, each ending with a line of its own.
macro_rules! refused {
    ($($name:ident: $code:literal, [$($shared:literal),*], $wrong:expr, $right:expr;)*) => {$(
        #[doc = concat!("```compile_fail,", $code, "\n", $($shared, "\n",)* $wrong, "\n```")]
        #[doc = ""]
        #[doc = concat!("```no_run\n", $($shared, "\n",)* $right, "\n```")]
        mod $name {}
    )*};
}

/// The twin names the same type, without the bound.
macro_rules! stays_on_its_thread {
    ($($name:ident: $type:literal is not $bound:literal;)*) => {
        refused! {$(
            $name: "E0277", ["fn is_send<T: Send>() {} fn is_sync<T: Sync>() {} fn is_any<T>() {}"],
                concat!("is_", $bound, "::<tevring::", $type, ">();"),
                concat!("is_any::<tevring::", $type, ">();");
        )*}
    };
}

stays_on_its_thread! {
    sending_a_context: "Context" is not "send";
    sharing_a_context: "Context" is not "sync";
    sending_a_descriptor: "Descriptor" is not "send";
    sending_a_buffer: "Buffer" is not "send";
    sending_a_pool: "BufferPool" is not "send";
    sending_a_pending_operation: "Pending" is not "send";
    sending_a_watch: "Watch" is not "send";
    sending_an_embedding: "Embedding" is not "send";
    sending_an_operation: "op::Recv<Vec<u8>>" is not "send";
    sending_a_local_result: "task::JoinHandle<std::rc::Rc<()>>" is not "send";
}

refused! {
    writing_from_borrowed_bytes: "E0597",
        [
            "let ctx = tevring::Context::new().unwrap();",
            "let (fd, local) = (ctx.descriptor(std::io::pipe().unwrap().1), vec![0_u8]);"
        ],
        "tevring::op::Write::new(&fd, &local[..]);",
        "tevring::op::Write::new(&fd, local);";

    a_source_of_ones_own: "E0277", ["use tevring::op::Source; struct Mine;"],
        "impl Source for Mine {}",
        "fn take(_: impl Source, _: Mine) {}";

    a_sink_of_ones_own: "E0277", ["use tevring::op::Sink; struct Mine;"],
        "impl Sink for Mine {}",
        "fn take(_: impl Sink, _: Mine) {}";

    an_operation_of_ones_own: "E0277", ["use tevring::op::Operation; struct Mine;"],
        "impl Operation for Mine { type Output = (); fn into_output(self) {} }",
        "fn take(_: impl Operation<Output = ()>, _: Mine) {}";

    a_definition_without_unsafe: "E0200",
        [
            "use tevring::op::{Definition, RingRequest, SystemCall}; struct Mine;",
            "macro_rules! items { () => {",
            "    type Output = ();",
            "    fn ring_request(&mut self) -> Option<RingRequest> { None }",
            "    fn system_call(&mut self, _: i32) -> SystemCall { SystemCall::new(0, []) }",
            "    fn finish(self, _: std::io::Result<usize>) {}",
            "} }"
        ],
        "impl Definition for Mine { items!(); }",
        "unsafe impl Definition for Mine { items!(); }";

    posting_a_local_value: "E0277",
        ["let remote = tevring::Context::new().unwrap().remote().unwrap();"],
        "let value = std::rc::Rc::new(()); remote.post(|_| drop(value)).unwrap();",
        "let value = std::sync::Arc::new(()); remote.post(|_| drop(value)).unwrap();";

    keeping_a_lent_descriptor: "E0521",
        [
            "let fd = tevring::Context::new().unwrap().descriptor(std::io::pipe().unwrap().1);",
            "let mut kept = Vec::new();"
        ],
        "fd.with_fd(|fd| kept.push(fd));",
        "fd.with_fd(|fd| kept.push(fd.try_clone_to_owned()));";

    keeping_a_lent_context: "E0521", ["let mut kept = Vec::new();"],
        "tevring::task::with_context(|ctx| kept.push(ctx));",
        "tevring::task::with_context(|ctx| kept.push(ctx.backend()));";
}

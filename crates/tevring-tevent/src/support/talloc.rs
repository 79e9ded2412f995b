//! The system's libtalloc, and Rust values that live in its objects.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

/// A talloc context: any talloc object, or null.
pub(crate) type Parent = *const c_void;

/// Returns -1 to keep the object.
type Destructor = unsafe extern "C" fn(*mut c_void) -> c_int;

const HERE: &CStr = c"tevring";

unsafe extern "C" {
    pub(crate) fn talloc_named_const(
        parent: Parent,
        size: usize,
        name: *const c_char,
    ) -> *mut c_void;
    pub(crate) fn _talloc_zero(parent: Parent, size: usize, name: *const c_char) -> *mut c_void;
    pub(crate) fn _talloc_pooled_object(
        parent: Parent,
        size: usize,
        name: *const c_char,
        children: u32,
        children_size: usize,
    ) -> *mut c_void;
    pub(crate) fn talloc_strdup(parent: Parent, text: *const c_char) -> *mut c_char;
    pub(crate) fn talloc_asprintf(parent: Parent, format: *const c_char, ...) -> *mut c_char;
    pub(crate) fn talloc_parent(object: *const c_void) -> *mut c_void;
    pub(crate) fn talloc_get_name(object: *const c_void) -> *const c_char;
    fn talloc_free_children(object: *mut c_void);
    fn talloc_total_blocks(object: *const c_void) -> usize;
    fn _talloc_set_destructor(object: *const c_void, destructor: Option<Destructor>);
    fn _talloc_free(object: *mut c_void, location: *const c_char) -> c_int;
    fn _talloc_steal_loc(
        parent: Parent,
        object: *const c_void,
        location: *const c_char,
    ) -> *mut c_void;
}

/// A Rust value that lives in a talloc object. talloc never runs `Drop`.
pub(crate) trait Object: Sized {
    /// The name of the C type, which programs check.
    const NAME: &CStr;
}

/// A new child of `parent` with room for a `T`. Null if memory is short.
#[inline]
pub(crate) unsafe fn allocate<T: Object>(parent: Parent) -> *mut T {
    const { assert!(align_of::<T>() <= 16) };
    // SAFETY: the caller vouches for the parent.
    unsafe { talloc_named_const(parent, size_of::<T>(), T::NAME.as_ptr()).cast() }
}

/// Moves `value` into a new child of `parent`. Null if memory is short.
pub(crate) unsafe fn new<T: Object>(parent: Parent, value: T) -> *mut T {
    // SAFETY: the caller vouches for the parent, and the object has a T's size and alignment.
    unsafe {
        let object = allocate::<T>(parent);
        if !object.is_null() {
            object.write(value);
        }
        object
    }
}

/// Sets what runs when `object` is freed, before its children are. Returning -1 keeps it.
pub(crate) unsafe fn set_destructor<T>(
    object: *const T,
    destructor: Option<unsafe extern "C" fn(*mut T) -> c_int>,
) {
    // SAFETY: the caller vouches for the object, and pointers of any type are passed alike.
    unsafe {
        let destructor = destructor.map(|typed| {
            std::mem::transmute::<unsafe extern "C" fn(*mut T) -> c_int, Destructor>(typed)
        });
        _talloc_set_destructor(object.cast(), destructor);
    }
}

thread_local! {
    /// The innermost object in [`free_children_first`], of which talloc does not know that it is going.
    static EMPTYING: Cell<Parent> = const { Cell::new(ptr::null()) };
}

/// Frees the children of `object`, whose destructor is running and will let it go.
pub(crate) unsafe fn free_children_first<T>(object: *mut T) {
    let outer = EMPTYING.replace(object.cast());
    // SAFETY: the caller vouches for the object.
    unsafe { talloc_free_children(object.cast()) };
    EMPTYING.set(outer);
}

/// Whether `object`'s destructor runs because its parent is being freed.
pub(crate) unsafe fn goes_with_parent(object: *const c_void) -> bool {
    // SAFETY: the caller vouches for the object, and its parent lasts until its children are gone.
    unsafe {
        let parent = talloc_parent(object).cast_const();
        // talloc counts no blocks in an object that it is freeing, not even the object itself.
        !parent.is_null() && (parent == EMPTYING.get() || talloc_total_blocks(parent) == 0)
    }
}

/// Has `object`'s value dropped when it is freed.
pub(crate) unsafe fn drop_when_freed<T>(object: *const T) {
    unsafe extern "C" fn destroy<T>(object: *mut T) -> c_int {
        // SAFETY: talloc calls this once, and then frees the memory.
        unsafe {
            // Their destructors may still use the value.
            free_children_first(object);
            object.drop_in_place();
        }
        0
    }
    // SAFETY: the caller vouches for the object.
    unsafe { set_destructor(object, Some(destroy)) }
}

/// Frees `object`, if it is not null. Returns -1 if its destructor refused.
pub(crate) unsafe fn free<T>(object: *const T) -> c_int {
    // SAFETY: the caller vouches for the object.
    unsafe { _talloc_free(object.cast_mut().cast(), HERE.as_ptr()) }
}

/// Gives `object`, if it is not null, a new parent.
pub(crate) unsafe fn steal<T>(parent: Parent, object: *const T) {
    // SAFETY: the caller vouches for both.
    unsafe { _talloc_steal_loc(parent, object.cast(), HERE.as_ptr()) };
}

/// Takes over `*place`, leaving null there.
pub(crate) unsafe fn take<T>(parent: Parent, place: *mut *mut T) -> *mut T {
    // SAFETY: the caller vouches for the parent, the place and what it points to.
    unsafe {
        let object = place.replace(ptr::null_mut());
        steal(parent, object);
        object
    }
}

# Turns a released tevring.h into C that compiles after today's only if the two agree.
#
# The compiler itself compares repeated prototypes and macros. A structure cannot be repeated, so it
# gets another name, and an assertion for each member. Members may be added at the end.

/^#ifndef TEVRING_H/ { $0 = "#if 1" }

/^struct tevring_[a-z_]+ \{/ {
    name = $2
    $2 = "released_" name
}

name != "" && match($0, /[a-z_0-9]+(\[[^]]*\])?;/) && $0 !~ /^ *\/?\*/ {
    member = substr($0, RSTART, RLENGTH)
    sub(/[[;].*/, "", member)
    assertions = assertions "SAME_MEMBER(" name ", " member ");\n"
}

/^\};/ { name = "" }

{ print }

END {
    if (assertions == "") print "#error no structure was found in the released header"
    print "#define TYPE_OF(name, member) __typeof__(((struct name *)0)->member)"
    print "#define SAME_MEMBER(name, member) _Static_assert( \\"
    print "    offsetof(struct name, member) == offsetof(struct released_##name, member) && \\"
    print "    __builtin_types_compatible_p(TYPE_OF(name, member), TYPE_OF(released_##name, member)), \\"
    print "    #name \".\" #member \" has moved or changed its type\")"
    printf "%s", assertions
}

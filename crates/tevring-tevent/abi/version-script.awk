# Writes the linker's version script:
#
#   awk -f version-script.awk symbols.tsv nodes.txt
#
# symbols.tsv gives each public symbol of tevent 0.17.2 and of tevring.h, and its version node.
# nodes.txt gives every node, oldest first. Those without symbols count too.

FNR == NR {
    members[$2] = members[$2] "        " $1 ";\n"
    next
}

{
    print $1 " {"
    if ($1 in members) printf "    global:\n%s", members[$1]
    if (FNR == 1) print "    local:\n        *;"
    print "};"
    delete members[$1]
}

END {
    for (node in members) {
        print "version-script: " node " has symbols but is not in " FILENAME > "/dev/stderr"
        exit 1
    }
}

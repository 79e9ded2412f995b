#!/usr/bin/env bash
# Checks the drop-in's dynamic interface against abi/, and abi/ against the stock library.
#
#   symbols.sh LIBRARY
set -euo pipefail
export LC_ALL=C

library=${1:?usage: symbols.sh LIBRARY}
abi=$(dirname "$0")/../abi
stock=$("${CC:-cc}" -print-file-name=libtevent.so.0)
status=0

for file in "$library" "$stock"; do
    [[ -f $file ]] || { echo "symbols: $file is missing" >&2 && exit 1; }
done

# same WHAT EXPECTED FOUND: both are lists of lines, in any order.
same() {
    local difference
    if ! difference=$(diff <(sort <<<"$2") <(sort <<<"$3")); then
        echo "symbols: $1 (< expected, > found):" >&2
        grep '^[<>]' <<<"$difference" >&2
        status=1
    fi
}

nodes_of() {
    objdump --private-headers "$1" |
        awk '/^Version definitions/ { on = 1 } !NF { on = 0 } on && NF == 4 && $1 > 1 { print $4 }'
}

# In the form of symbols.tsv. A symbol without a default version shows no node.
exports_of() {
    nm --dynamic --defined-only "$1" | awk '$2 != "A" { sub(/@@/, "\t", $3); print $3 }'
}

dynamic_section=$(readelf --dynamic "$library")
same "the soname is wrong" libtevent.so.0 "$(sed -n 's/.*soname: \[\(.*\)\]/\1/p' <<<"$dynamic_section")"
same "a link option is missing" $'BIND_NOW\nNODELETE\nlibtalloc.so.2' \
    "$(grep -owE 'BIND_NOW|NODELETE|libtalloc\.so\.2' <<<"$dynamic_section")"
same "the version nodes differ from nodes.txt" "$(<"$abi/nodes.txt")" "$(nodes_of "$library")"
same "the exports differ from symbols.tsv" "$(<"$abi/symbols.tsv")" "$(exports_of "$library")"

# Our own nodes hold exactly what tevring.h declares.
native=$("${CC:-cc}" -E -P "$abi/../include/tevring.h" | grep -oE '\btevring_\w+\(' | tr -d '(')
same "tevring.h differs from symbols.tsv" "$native" "$(awk '$2 ~ /^TEVRING_/ { print $1 }' "$abi/symbols.tsv")"

# The stock library may be older or newer than the list: compare the nodes that both have.
# Its public symbols are those that its header declares.
shared_nodes=$(nodes_of "$stock" | grep -Fxf "$abi/nodes.txt")
declared=$(echo '#include <tevent.h>' | "${CC:-cc}" -DTEVENT_DEPRECATED -E -P - | grep -owE '_*tevent_\w+')
listed=$(grep -Fwf <(echo "$shared_nodes") "$abi/symbols.tsv")
in_stock=$(exports_of "$stock" | grep -Fwf <(echo "$shared_nodes"))
same "symbols.tsv has what the stock library lacks" "$listed" "$(grep -Fxf <(echo "$listed") <<<"$in_stock")"
public=$(grep -Fwf <(echo "$declared") <<<"$in_stock")
same "symbols.tsv lacks what the stock header declares" "$public" "$(grep -Fxf <(echo "$public") <<<"$listed")"

((status == 0)) || exit "$status"
echo "symbols: $(wc -l <"$abi/symbols.tsv") symbols in $(wc -l <"$abi/nodes.txt") nodes, as listed;" \
    "$(wc -l <<<"$listed") of them agree with the stock library, which has no node for the rest"

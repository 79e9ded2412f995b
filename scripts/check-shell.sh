#!/usr/bin/env bash
# Runs shellcheck on every script, found by its name or by its first line.
set -euo pipefail
cd "$(dirname "$0")/.."

shebang='^#!.*[/ ](ba|da)?sh( |$)'
scripts=()
while IFS= read -r -d '' file; do
    first_line=
    IFS= read -r -n 80 first_line <"$file" || true
    if [[ $file == *.sh || $first_line =~ $shebang ]]; then
        scripts+=("$file")
    fi
done < <(find . \( -name .git -o -name target \) -prune -o -type f -print0)

shellcheck "${scripts[@]}"
echo "shellcheck: ${#scripts[@]} scripts are clean"

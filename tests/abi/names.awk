# Reads C declarations, with a space around each mark, and lists what they name.
{
	for (i = 1; i <= NF; i++) {
		if ($i == "{") {
			if (depth++ > 0) {
				inner[depth] = members
				continue
			}
			kind = $(i - 1) == "enum" || $(i - 2) == "enum" ? "enum" : $(i - 2) == "struct" ? "struct" : "body"
			name = $(i - 1)
			members = 0
			if (kind == "struct")
				print "struct", name
		} else if ($i == "}") {
			# A union with a name of its own is part of the way to its members.
			if (kind == "struct" && depth > 1 && $(i + 1) != ";")
				for (m = inner[depth] + 1; m <= members; m++)
					member[m] = $(i + 1) "." member[m]
			if (--depth == 0 && kind == "struct")
				for (m = 1; m <= members; m++)
					print "member", name, member[m]
		} else if (depth == 0 && $i == "(") {
			print "function", $(i - 1)
		} else if (depth > 0 && kind == "enum" && ($(i - 1) == "{" || $(i - 1) == ",")) {
			print "value", $i
		} else if (depth > 0 && kind == "struct" && $i == ";" && $(i - 1) != "}") {
			member[++members] = $(i - 1)
		}
	}
}

package config

import (
	"errors"
	"strings"
	"unicode"
)

// readLegacy follows the line rules of flink-conf.yaml. Those pass over what
// they cannot read, which is an error here if it was meant for us.
func readLegacy(name, text string) Source {
	if strings.Contains(text, "\x00") {
		return unreadable(name, errors.New("not UTF-8 text; save it as UTF-8"))
	}
	text = plainLines(text)

	s := Source{name: name}
	var nesting outline
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		content := strings.TrimSpace(line)
		if content == "" {
			continue
		}
		indent := strings.Index(line, content)
		prefix := nesting.prefixAt(indent)
		key, value, found := cutAtColon(content)
		if key = strings.TrimSpace(key); found && key != "" {
			if !isKnown(key) && prefix != "" && isMeantForUs(prefix+key) {
				s.fail(number, prefix+key, errors.New("is nested, which flink-conf.yaml does not allow; write the whole key, or name the file config.yaml"))
			} else {
				s.entries = append(s.entries, entry{key, strings.TrimSpace(value), number})
			}
			continue
		}
		if end := strings.IndexFunc(content, endsKey); end >= 0 {
			key = content[:end]
		}
		if isMeantForUs(key) || isMeantForUs(prefix+key) {
			s.fail(number, key, errors.New(`want "key: value" on one line, with a space after the colon`))
		}
		if strings.HasSuffix(content, ":") {
			nesting.open(indent, prefix+key+".")
		}
	}
	return s
}

// plainLines drops a byte-order mark, and ends every line with \n.
func plainLines(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
}

// cutAtColon cuts at the first colon that any kind of space follows.
func cutAtColon(line string) (key, value string, found bool) {
	for i, r := range line {
		if unicode.IsSpace(r) && i > 0 && line[i-1] == ':' {
			return line[:i-1], line[i:], true
		}
	}
	return line, "", false
}

func endsKey(r rune) bool { return r == ':' || r == '=' || unicode.IsSpace(r) }

// An outline holds the lines that YAML would take for the parents of the next.
type outline []heading

type heading struct {
	indent int
	prefix string
}

func (o *outline) open(indent int, prefix string) {
	if len(prefix) <= longestKey {
		*o = append(*o, heading{indent, prefix})
	}
}

// prefixAt closes the headings that a line is not under, and returns the rest, joined.
func (o *outline) prefixAt(indent int) string {
	for ; len(*o) > 0; *o = (*o)[:len(*o)-1] {
		if last := (*o)[len(*o)-1]; last.indent < indent {
			return last.prefix
		}
	}
	return ""
}

package config

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// readLegacy follows the line rules of flink-conf.yaml. Those pass over what
// they cannot read, which is an error here if it was meant for us.
func readLegacy(name, text string) Source {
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
		if !utf8.ValidString(content) && isMeantForUs(leadingKey(content)) {
			s.fail(number, "", errNotUTF8)
			continue
		}
		key, value, found := cutAtColon(content)
		if key = strings.TrimSpace(key); found && key != "" {
			if !isKnown(key) && prefix != "" && isMeantForUs(prefix+key) {
				s.fail(number, prefix+key, errors.New("is nested, which flink-conf.yaml does not allow; write the whole key, or name the file config.yaml"))
			} else {
				s.entries = append(s.entries, entry{key, strings.TrimSpace(value), number})
			}
			continue
		}
		key = leadingKey(content)
		if isMeantForUs(key) || isMeantForUs(prefix+key) {
			s.fail(number, key, errors.New(`want "key: value" on one line, with a space after the colon`))
		}
		if strings.HasSuffix(content, ":") {
			nesting.open(indent, prefix+key+".")
		}
	}
	return s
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

// leadingKey returns what a malformed line seems to set.
func leadingKey(line string) string {
	if end := strings.IndexFunc(line, func(r rune) bool { return r == ':' || r == '=' || unicode.IsSpace(r) }); end >= 0 {
		return line[:end]
	}
	return line
}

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

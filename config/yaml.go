package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// Aliases, and long keys with many keys under them, make a file larger when it
// is flattened. These bound the work, in bytes of keys and values.
const (
	maxDepth       = 100
	flatSizeFloor  = 1 << 20
	flatSizeFactor = 16
	nodeSize       = 16
)

// flattener joins nested keys with dots. The YAML library only parses: loading
// into nodes keeps the lines, and neither expands aliases nor checks keys.
type flattener struct {
	Source
	room int
}

func readYAML(name, text string) Source {
	f := flattener{name: name, room: flatSizeFloor + flatSizeFactor*len(text)}
	if !utf8.ValidString(text) {
		f.stop(1+slices.IndexFunc(strings.Split(text, "\n"), func(line string) bool { return !utf8.ValidString(line) }), errNotUTF8)
		return f.Source
	}
	var documents []yaml.Node
	if err := yaml.Load([]byte(asYAML11(text)), &documents, yaml.WithAllDocuments()); err != nil {
		f.stop(syntaxError(err, text))
		return f.Source
	}
	seen := false
	for _, document := range documents {
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null": // A stray "---" holds nothing.
		case seen:
			f.stop(root.Line, errors.New("a second YAML document, want one; from a Kubernetes manifest, pass only its flinkConfiguration"))
		case root.Kind != yaml.MappingNode:
			f.stop(root.Line, errors.New(`want lines of "key: value", with a space after the colon`+likelyCause(text, root.Line)))
		default:
			seen = true
			f.mapping("", root, 0)
		}
	}
	return f.Source
}

func syntaxError(err error, text string) (line int, reason error) {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return 0, err
	}
	message := "not valid YAML: " + printable(clip(failure.Message))
	if start := failure.ContextMark.Line; start > 0 && start != failure.Mark.Line {
		message += fmt.Sprintf(" (%s from line %d)", failure.ContextMsg, start)
	}
	return failure.Mark.Line, errors.New(message + likelyCause(text, failure.Mark.Line))
}

// likelyCause names what copying and pasting leaves in a file, up to the line of an error.
func likelyCause(text string, last int) string {
	cause, number := "", 0
	for line := range strings.Lines(text) {
		if number++; number > last {
			break
		}
		line, _, _ = strings.Cut(line, "#")
		switch {
		case strings.Contains(line, "\u00a0"):
			cause = fmt.Sprintf("; line %d has a no-break space", number)
		case number == last && strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			cause = "; indent with spaces, not tabs"
		case number == last && strings.HasPrefix(line, "```"):
			cause = "; remove Markdown's code fences"
		}
	}
	return cause
}

// stop gives up on the rest of the file.
func (f *flattener) stop(line int, err error) {
	if !f.unread {
		f.unread = true
		f.fail(line, "", err)
	}
}

// visit charges for a node, follows it if it is an alias, and reports whether to go on.
func (f *flattener) visit(node *yaml.Node, keySize, depth int) (*yaml.Node, bool) {
	line := node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	f.room -= nodeSize + keySize + len(node.Value)
	if depth > maxDepth {
		f.stop(line, fmt.Errorf("nested more than %d deep, or an alias contains itself", maxDepth))
	} else if f.room < 0 {
		f.stop(line, fmt.Errorf("aliases or nesting expand the file more than %d times", flatSizeFactor))
	}
	return node, !f.unread
}

func (f *flattener) mapping(prefix string, node *yaml.Node, depth int) {
	lines := make(map[string]int, len(node.Content)/2)
	for i := 0; i < len(node.Content); i += 2 {
		line := node.Content[i].Line
		name, _ := f.visit(node.Content[i], len(prefix), depth)
		value, ok := f.visit(node.Content[i+1], 0, depth)
		if !ok {
			return
		}
		key := prefix + writtenText(name)
		if !isString(name) {
			f.fail(line, key, errors.New("a key must be a string"))
			continue
		}
		if first, repeated := lines[name.Value]; repeated {
			f.fail(line, key, fmt.Errorf("repeats the key of line %d", first))
		} else {
			lines[name.Value] = line
		}
		switch {
		case value.Kind == yaml.MappingNode && (len(value.Content) > 0 || !isKnown(key)):
			f.mapping(key+".", value, depth+1)
		case value.ShortTag() == "!!null":
			f.fail(line, key, errors.New("has no value, and no keys indented under it"))
		default:
			var text strings.Builder
			f.render(&text, value, depth+1)
			f.entries = append(f.entries, entry{key, text.String(), line})
		}
	}
}

// render writes a value on one line, a list as [a, b].
func (f *flattener) render(text *strings.Builder, node *yaml.Node, depth int) {
	if node.Kind == yaml.ScalarNode {
		text.WriteString(scalarText(node))
		return
	}
	brackets, separators := "[]", [2]string{", ", ", "}
	if node.Kind == yaml.MappingNode {
		brackets, separators = "{}", [2]string{", ", ": "}
	}
	text.WriteByte(brackets[0])
	for i, child := range node.Content {
		child, ok := f.visit(child, 0, depth)
		if !ok {
			return
		}
		if i > 0 {
			text.WriteString(separators[i%2])
		}
		f.render(text, child, depth+1)
	}
	text.WriteByte(brackets[1])
}

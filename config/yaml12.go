package config

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Flink reads YAML 1.2. This file covers where the YAML library follows 1.1.

var (
	// prologuePattern matches the blank lines, comments and directives before a document.
	prologuePattern = lazyPattern(`^(?:[ \t]*(?:#.*)?\n|%.*\n)*`)
	// directivePattern matches the name of a directive, and a version 1.x after it.
	directivePattern = lazyPattern(`(?m)^%\S+(?:[ \t]+1\.[0-9]+\b)?`)
	// notStringPattern matches the plain scalars that are null, a truth value or a number.
	notStringPattern = lazyPattern(`^(?:|~|null|Null|NULL|true|True|TRUE|false|False|FALSE|0o[0-7]+|0x[0-9a-fA-F]+|` +
		`[-+]?(?:(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?|\.inf|\.Inf|\.INF)|\.nan|\.NaN|\.NAN)$`)

	// Three characters end a line only in YAML 1.1. They pass the parser as code
	// points that Unicode sets aside for a program's own use.
	hideBreaks   = strings.NewReplacer("\u0085", "\ufdd0", "\u2028", "\ufdd1", "\u2029", "\ufdd2")
	revealBreaks = strings.NewReplacer("\ufdd0", "\u0085", "\ufdd1", "\u2028", "\ufdd2", "\u2029")
)

// asYAML11 returns a text of the same meaning, with the same lines, that the library takes.
func asYAML11(text string) string {
	prologue := prologuePattern().FindString(text)
	return hideBreaks.Replace(directivePattern().ReplaceAllStringFunc(prologue, func(directive string) string {
		switch fields := strings.Fields(directive); {
		case fields[0] != "%YAML" && fields[0] != "%TAG":
			return "#" // An unknown directive is to be passed over.
		case fields[0] == "%YAML" && len(fields) == 2:
			return "%YAML 1.1"
		}
		return directive
	}) + text[len(prologue):])
}

// isString is also true of a date, of 1_000 and of <<, which YAML 1.1 takes for other types.
func isString(node *yaml.Node) bool {
	return node.ShortTag() == "!!str" || node.Kind == yaml.ScalarNode && !notStringPattern().MatchString(node.Value)
}

func writtenText(node *yaml.Node) string {
	if strings.Contains(node.Value, "\xef\xb7") { // how each of the hidden breaks begins
		return revealBreaks.Replace(node.Value)
	}
	return node.Value
}

// scalarText is the text as written, but for YAML's 0x10 and 0o10. The library's
// own numbers will not do: it reads 010 as 8, and Flink as 10.
func scalarText(node *yaml.Node) string {
	if node.ShortTag() == "!!int" && (strings.HasPrefix(node.Value, "0x") || strings.HasPrefix(node.Value, "0o")) {
		if n, err := strconv.ParseInt(node.Value, 0, 64); err == nil {
			return strconv.FormatInt(n, 10)
		}
	}
	return writtenText(node)
}

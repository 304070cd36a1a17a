package schema

import (
	"github.com/google/jsonschema-go/jsonschema"
)

type schema = jsonschema.Schema

// field is one key of a map.
type field struct {
	name        string
	value       *schema
	description string
}

// object is a map that has no keys but its fields.
func object(fields ...field) *schema {
	s := &schema{Type: "object", Properties: map[string]*schema{}, AdditionalProperties: &schema{Not: &schema{}}}
	for _, f := range fields {
		s.Properties[f.name] = described(f.value.CloneSchemas(), f.description)
		s.PropertyOrder = append(s.PropertyOrder, f.name)
	}
	return s
}

// described wraps a reference, since draft 7 ignores what stands beside one.
func described(s *schema, description string) *schema {
	if s.Ref != "" && description != "" {
		s = &schema{AllOf: []*schema{s}}
	}
	s.Description = description
	return s
}

func requiring(s *schema, names ...string) *schema {
	s.Required = names
	return s
}

func requiringOne(s *schema, names ...string) *schema {
	for _, name := range names {
		s.OneOf = append(s.OneOf, &schema{Required: []string{name}})
	}
	return s
}

func ref(name string) *schema         { return &schema{Ref: "#/definitions/" + name} }
func either(forms ...*schema) *schema { return &schema{AnyOf: forms} }
func listOf(item *schema) *schema     { return &schema{Type: "array", Items: item} }
func mapOf(value *schema) *schema     { return &schema{Type: "object", AdditionalProperties: value} }
func str() *schema                    { return &schema{Type: "string"} }

// text also takes what YAML reads as a number: documents keep it as typed.
func text() *schema   { return &schema{Types: []string{"string", "number"}} }
func scalar() *schema { return &schema{Types: []string{"string", "number", "boolean"}} }

func matching(pattern string) *schema {
	s := text()
	s.Pattern = "^(?:" + pattern + ")$"
	return s
}

func integer(low, high float64) *schema {
	return &schema{Type: "integer", Minimum: &low, Maximum: &high}
}

func enum[T ~string](words ...T) *schema {
	s := &schema{}
	for _, word := range words {
		s.Enum = append(s.Enum, string(word))
	}
	return s
}

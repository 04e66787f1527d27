package capi

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// MatchCreation reports whether admission rules take in the creation of a resource, in some version.
func MatchCreation(rules []admissionv1.RuleWithOperations, resource schema.GroupResource) bool {
	return slices.ContainsFunc(rules, func(rule admissionv1.RuleWithOperations) bool {
		return MatchOperation(rule, admissionv1.Create, resource)
	})
}

// MatchOperation reports whether an admission rule takes in an operation on a resource, in some version.
func MatchOperation(rule admissionv1.RuleWithOperations, operation admissionv1.OperationType, resource schema.GroupResource) bool {
	return matches(rule.Operations, operation) && matches(rule.APIGroups, resource.Group) &&
		slices.ContainsFunc(rule.Resources, func(pattern string) bool {
			// A wildcard for subresources takes in the resource itself.
			return matches([]string{strings.TrimSuffix(pattern, "/*")}, resource.Resource)
		})
}

func matches[T ~string](patterns []T, value T) bool {
	return slices.Contains(patterns, value) || slices.Contains(patterns, "*")
}

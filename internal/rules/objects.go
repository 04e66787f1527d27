package rules

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/text"
)

// titles names the first few objects. A thousand owners can share one template.
func titles(objects []*unstructured.Unstructured) string {
	const most = 3
	var names []string
	for _, object := range objects[:min(len(objects), most)] {
		names = append(names, graph.KeyOf(object).String())
	}
	if len(objects) > most {
		names = slices.Concat(names, []string{"others"})
	}
	return text.Few(names, most+1)
}

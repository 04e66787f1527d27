package webhooks

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/history"
)

func (g *guard) history(_ context.Context, r admission.Request) (admission.Response, error) {
	result, err := history.Record(history.Write{
		Object: r.Object.Raw, OldObject: r.OldObject.Raw, Converted: r.RequestKind != nil && r.RequestKind.Version != r.Kind.Version,
		DryRun: isDryRun(r), User: r.UserInfo.Username, Manager: fieldManager(r), Time: time.Now(), Keep: g.KeepRevisions,
	})
	for _, entry := range result.Added {
		g.Metrics.CountRevision(r.Kind.Kind, entry.Effect, entry.Unobserved)
	}
	response := answer{warnings: result.Warnings}.response(r)
	if result.Patch != nil {
		response.Patch, response.PatchType = result.Patch, new(admissionv1.PatchTypeJSONPatch)
	}
	return response, err
}

// fieldManager names the writer's field manager. For a client that gives none,
// the API server makes one up, and has put it in the managed fields by now.
func fieldManager(r admission.Request) (manager string) {
	if manager = namedManager(r); manager != "" {
		return manager
	}
	before := updaters(r.OldObject.Raw)
	var newest time.Time
	for _, entry := range updaters(r.Object.Raw) {
		i := slices.IndexFunc(before, func(old metav1.ManagedFieldsEntry) bool {
			return old.Manager == entry.Manager && old.APIVersion == entry.APIVersion
		})
		// The entries of others only shrink, when the write takes a field from them.
		wrote := i < 0 || before[i].Time.Before(entry.Time) || entry.FieldsV1.Size() > before[i].FieldsV1.Size()
		if wrote && cmp.Or(entry.Time.Compare(newest), cmp.Compare(entry.Manager, manager)) > 0 {
			newest, manager = entry.Time.Time, entry.Manager
		}
	}
	return manager
}

// updaters are the entries of an object's managed fields that are not from an apply or to a subresource.
func updaters(object []byte) []metav1.ManagedFieldsEntry {
	var decoded struct {
		Metadata struct {
			ManagedFields []metav1.ManagedFieldsEntry `json:"managedFields"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal(object, &decoded) // Record reports an object that cannot be read.
	return slices.DeleteFunc(decoded.Metadata.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation != metav1.ManagedFieldsOperationUpdate || entry.Subresource != "" || entry.Time == nil
	})
}

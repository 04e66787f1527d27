package doctor

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
)

// may asks about the server's account, as if it were in some more groups.
func (d doctor) may(ctx context.Context, verb string, on schema.GroupResource, moreGroups ...string) (bool, error) {
	resource, subresource, _ := strings.Cut(on.Resource, "/")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: d.server.Account, Groups: slices.Concat(d.server.Groups, moreGroups),
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: on.Group, Resource: resource, Subresource: subresource},
	}}
	err := d.client.Create(ctx, review)
	return review.Status.Allowed, err
}

// checkRights asks the API server about each verb of each rule, in all
// namespaces. A rule has one resource. Group names the manifest that grants them.
func (d doctor) checkRights(ctx context.Context, name, group, detailIfGranted string, rules []rbacv1.PolicyRule) Check {
	var lacking []string
	var creations []write
	for _, rule := range rules {
		resource := schema.GroupResource{Group: rule.APIGroups[0], Resource: rule.Resources[0]}
		if slices.Contains(rule.Verbs, "create") {
			creations = append(creations, write{admissionv1.Create, resource})
		}
		var verbs []string
		for _, verb := range rule.Verbs {
			if allowed, err := d.may(ctx, verb, resource); err != nil {
				return unchecked(name, err)
			} else if !allowed {
				verbs = append(verbs, verb)
			}
		}
		if verbs != nil {
			lacking = append(lacking, strings.Join(verbs, ", ")+" on "+resource.Resource)
		}
	}
	if lacking == nil {
		return passed(name, detailIfGranted)
	}
	// The policy comes first, so that no right is ever there without it. If the policies cannot be read, it may be one too many.
	var objects []runtime.Object
	if held, _ := d.heldInGroup(ctx, group); len(notMatched(held, creations)) > 0 {
		objects = d.groupPolicy(group, creations)
	}
	objects = append(objects, grant(install.Name+"-"+group, d.server.Account, rules)...)
	return withManifest(failed(name, "the server lacks "+strings.Join(lacking, "; ")), objects)
}

func withManifest(check Check, objects []runtime.Object) Check {
	manifest, err := shipped.YAML(objects...)
	if err != nil {
		return unchecked(check.Name, err)
	}
	check.Grant = string(manifest)
	return check
}

// grant holds every rule and not just the missing ones, so that applying it over an earlier one takes nothing away.
func grant(name, account string, rules []rbacv1.PolicyRule) []runtime.Object {
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: account}
	if rest, ok := strings.CutPrefix(account, "system:serviceaccount:"); ok {
		subject = rbacv1.Subject{Kind: rbacv1.ServiceAccountKind}
		subject.Namespace, subject.Name, _ = strings.Cut(rest, ":")
	}
	version, metadata := rbacv1.SchemeGroupVersion.String(), metav1.ObjectMeta{Name: name}
	return []runtime.Object{
		&rbacv1.ClusterRole{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ClusterRole"}, ObjectMeta: metadata, Rules: rules},
		&rbacv1.ClusterRoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ClusterRoleBinding"}, ObjectMeta: metadata,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name}, Subjects: []rbacv1.Subject{subject},
		},
	}
}

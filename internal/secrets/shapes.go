package secrets

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// credential is one under any name: a password in a URL or a DSN, a private key, a password's hash, an HTTP header's token.
	credential = anyOf(
		`://[^/\s@]*:[^/\s@]+@|://[^/\s@:]*:[^/\s@]*[^/\s@\d][^\s@]*@|://[^/\s@:]{16,}@|[\w.-]+:[^\s@/]+@(tcp|unix)\(`,
		`(?s:-----BEGIN [A-Z ]*PRIVATE KEY.*)|\$(1|2[aby]|5|6|y|argon2\w*)\$[\w./$=,+]{8,}`,
		`\b(Bearer|Basic) [\w.+/=-]{16,}`)
	// tokenPrefixes begin JSON or PEM in base64, K3s's tokens, and those of well-known services.
	tokenPrefixes = strings.Fields(
		"eyJ LS0tLS1CRUdJTi K10 AGE-SECRET-KEY- AIza AKIA ASIA ghp_ ghs_ github_pat_ glpat- hvs. tskey- xoxb- xoxp-")
	prefixedToken  = regexp.MustCompile(`\b(` + strings.ReplaceAll(strings.Join(tokenPrefixes, "|"), ".", `\.`) + `)[\w.:+/=-]{16,}`)
	bootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	// login is a credential only as a whole value, since a message could hold the like.
	login = regexp.MustCompile(`^([\w.-]+:[^\s@/:]+@[\w-]+(\.[\w.:/-]+|:\d{2,5})|(Bearer|Basic) \S+)$`)
	// assignment finds a name and its value in text: name=value, name: value, "name":"value" and --name value.
	assignment = regexp.MustCompile(`(?:([\w.-]+)(?: ?= ?|"?: |":)|(--[\w-]+) )["']?([^\s"',;&]+)`)

	templateAction = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	identifier     = regexp.MustCompile(`[A-Za-z][\w-]*`)

	// filledInLater is a variable of clusterctl, Flux or cloud-init that has no default.
	filledInLater = regexp.MustCompile(`\$?\$\{\w+\}|\{\{ ?[\w.]+(\["[\w.-]+"\])? ?\}\}`)
	harmlessPart  = anyOf(
		`^[-+]?\d+(\.\d+)?(%|[numkKMGTP]i?|ms|s|h)?$|^(\d+(ms|s|m|h))+$|^\d+-\d+$`,          // numbers, quantities, durations and ranges
		`^v?\d+(\.\d+){1,3}([-+][a-z][a-z\d.+-]{0,15})?(:\d+|/\d+)?$|^::1?$`,                // versions and IP addresses
		`^((unix|npipe)://)?/[a-z\d_./-]*$|^\d{4}-\d\d-\d\dT[\d:]+Z$|^--[a-z][a-z\d-]*$|^$`, // paths, times, and flags with no value
		`^(kube:)?[A-Z][A-Za-z\d]*=(true|false)$`)                                           // gates
	systemPath = regexp.MustCompile(`^/(etc|opt|run|usr|var)/[\w./-]+$`)
	// urlPath can be a credential, as that of a chat's webhook is.
	urlPath    = regexp.MustCompile(`://[^/,]+/[^,]`)
	resourceID = regexp.MustCompile(`^[\w./:@,-]+$`)
	choices    = regexp.MustCompile(`^[\w./:=<%*,"-]+$`)
	addresses  = regexp.MustCompile(`^[\w./:*,\[\]-]+$`)
	argument   = regexp.MustCompile(`^-{0,2}([a-z][\w.-]*)=(.*)$`)

	uuid = regexp.MustCompile(`[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}`)
	// cloudID is AWS's form of an identifier, or an image's digest.
	cloudID = regexp.MustCompile(`\b[a-z]+-([\da-f]{17}|[\da-f]{8})($|[^\w-])|\bsha(256|512):[\da-f]+`)
)

// isSwitch is for the values that tell nothing, such as that of enable-bootstrap-token-auth.
func isSwitch(value string) bool { return value == "" || value == "true" || value == "false" }

// hasLines recognises a file, a script or a key.
func hasLines(value string) bool { return strings.Contains(strings.TrimSpace(value), "\n") }

// holdsCredential judges text by its shape alone.
func holdsCredential(text string) bool {
	return credentialsIn(text) != nil || strings.ContainsAny(text, "@ ") && login.MatchString(text)
}

// credentialsIn returns the parts of text that are secret under any name. The tests of
// characters spare most text the regular expressions, which would be felt on every write.
func credentialsIn(text string) (found []string) {
	if strings.ContainsAny(text, "@$ ") {
		found = credential.FindAllString(text, -1)
	}
	if slices.ContainsFunc(tokenPrefixes, func(prefix string) bool { return strings.Contains(text, prefix) }) {
		found = append(found, prefixedToken.FindAllString(text, -1)...)
	}
	if len(text) == len("abcdef.0123456789abcdef") && bootstrapToken.MatchString(text) {
		found = append(found, text)
	}
	if !strings.ContainsAny(text, "= \"") {
		return found
	}
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		if value := match[3]; traitsOf(match[1]+match[2]).secret && !isSwitch(value) && !strings.ContainsAny(value[:1], "{$/") {
			found = append(found, value)
		}
	}
	return found
}

func endsRun(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// countClasses counts a run's digits, and its changes between capitals, small letters and digits, other than after a word's first letter.
func countClasses(run string) (changes, digits int) {
	var before rune
	for i, r := range run {
		if i > 0 && (unicode.IsDigit(before) != unicode.IsDigit(r) || unicode.IsLower(before) && unicode.IsUpper(r)) {
			changes++
		}
		if unicode.IsDigit(r) {
			digits++
		}
		before = r
	}
	return changes, digits
}

// looksRandom recognises generated text. Hexadecimal and base64 change their class of
// character at every other one, and names in camel case at every sixth or so, with few digits.
func looksRandom(text string) bool {
	const shortest, fewestChanges = 12, 4
	if !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }) || len(text) < shortest {
		return false
	}
	for run := range strings.FieldsFuncSeq(cloudID.ReplaceAllString(text, " "), endsRun) {
		changes, digits := countClasses(run)
		if len(run) >= shortest && changes >= fewestChanges && (4*changes >= len(run) || 4*digits >= len(run)) {
			return true
		}
	}
	return uuid.MatchString(text)
}

// isHarmless recognises numbers, durations, versions, paths and gates, and lists of those.
func isHarmless(value string) bool {
	for part := range strings.SplitSeq(filledInLater.ReplaceAllString(value, "0"), ",") {
		if !harmlessPart.MatchString(part) && !isSwitch(part) {
			return false
		}
	}
	return true
}

// isSystemPath is for an argument such as cloud-config, whose name suggests a secret and whose value names a file.
func isSystemPath(value string) bool { return systemPath.MatchString(value) && !looksRandom(value) }

func isChoices(value string) bool {
	return choices.MatchString(filledInLater.ReplaceAllString(value, "0")) && !looksRandom(value)
}

// namesSecret judges a patch's template by the names in the text that it writes.
func namesSecret(template string) bool {
	return slices.ContainsFunc(identifier.FindAllString(templateAction.ReplaceAllString(template, " "), -1), func(name string) bool {
		traits := traitsOf(name)
		return traits.secret || traits.zone == environment
	})
}

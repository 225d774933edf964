{{/* Takes a volume's size, and gives four fifths of it in GiB, up to the most that a master takes. */}}
{{- define "croupier.datasetGiB" -}}
{{- $bytes := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- $number := regexFind "^[0-9.]+" . }}
{{- divf (mulf $number (get $bytes (trimPrefix $number .)) 0.8) $bytes.Gi | minf 256 }}
{{- end }}

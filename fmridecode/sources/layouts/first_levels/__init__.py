"""First-level results of SPM, FEAT and AFNI, as the table of maps that their own files give."""

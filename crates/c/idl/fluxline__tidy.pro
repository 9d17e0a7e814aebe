; Internal. Undoes what fluxline__with did to a reader. After an error, the next call does it.
pro fluxline__tidy
  compile_opt idl2, hidden
  common fluxline__pending, opened, stepped

  if n_elements(stepped) gt 0 then void = fluxline__call('select_step', temporary(stepped), -1LL)
  if n_elements(opened) gt 0 then void = fluxline__call('close', temporary(opened))
end

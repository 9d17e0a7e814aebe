function fluxline__inquire, reader, name, request
  compile_opt idl2, hidden

  info = fluxline__describe(reader, name)
  return, {type: info.type, n_dimensions: info.n_dimensions, dimensions: info.dimensions, $
    dim_names: info.dim_names, time_dimension: info.time_dimension, units: info.units, $
    time_units: info.time_units, coords: info.coords}
end

;+
; Describes a variable without reading it.
;
;   info = fluxline_inquire(url, name)
;
; TYPE, N_DIMENSIONS and DIMENSIONS are what SIZE would say of the values. TIME_DIMENSION counts
; from 0, and is -1 if there are no times.
;-
function fluxline_inquire, source, name, step=step, options=options
  compile_opt idl2
  on_error, 2

  return, fluxline__with('fluxline__inquire', source, name, step=step, options=options)
end

; Internal. What the library says of a variable or an attribute, with the axes in IDL's order.
function fluxline__describe, reader, name, attribute
  compile_opt idl2, hidden

  numbers = lon64arr(35)
  texts = fluxline__call('inquire', reader, fluxline__text(name), fluxline__text(attribute), numbers)
  code = numbers[0]
  rank = long(numbers[1])

  ; By the library's code: IDL's type, and the code that reads into it. IDL has no signed byte, no
  ; half precision and nothing wider than a double.
  types = [0, 1, 2, 2, 3, 14, 1, 12, 13, 15, 4, 4, 5, 5, 5, 6, 9, 9, 9]
  codes = [0, 6, 3, 3, 4, 5, 6, 7, 8, 9, 11, 11, 12, 12, 12, 15, 16, 16, 16]
  is_number = code lt n_elements(types)
  return, { $
    type: is_number ? types[code] : (ishft(code, -28) eq 1 ? 7 : 1), $
    n_dimensions: rank, $
    dimensions: rank gt 0 ? reverse([numbers[3:2 + rank]]) : [0LL], $
    dim_names: rank gt 0 ? reverse([texts[3:*]]) : [''], $
    time_dimension: numbers[2] lt 0 ? -1 : rank - 1 - long(numbers[2]), $
    units: texts[0], $
    time_units: texts[1], $
    coords: texts[2], $
    code: is_number ? long64(codes[code]) : code, $
    width: is_number ? 0LL : code and '0FFFFFFF'XLL}
end

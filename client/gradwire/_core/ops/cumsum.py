from .scanning import cumulative

cumulative("cumsum", summary="The running sum along an axis.", formula="out[i] = x[0] + … + x[i]")

// Binds a struct that has a GRADWAVE_RECORD, and those within it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cctype>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace gradwave::bindings
{

namespace nb = nanobind;

// "rateBps, streams" gives "rate_bps" and "streams".
inline std::vector<std::string>
SnakeCase(const std::string& list)
{
    std::vector<std::string> names(1);
    for (const char letter : list)
    {
        if (letter == ',')
        {
            names.emplace_back();
        }
        else if (letter != ' ')
        {
            names.back() += std::isupper(letter) ? "_" : "";
            names.back() += static_cast<char>(std::tolower(letter));
        }
    }
    return names;
}

// Calls `visit` with each field's name, and a function from a record to that field.
template <class Record>
void
ForEachField(auto visit)
{
    static const std::vector<std::string> names = SnakeCase(Record::FIELD_NAMES);
    [&]<size_t... At>(std::index_sequence<At...>) {
        (visit(names[At].c_str(), [](Record& record) -> auto& { return std::get<At>(record.Fields()); }), ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(Record().Fields())>>());
}

template <class Field>
void
Assign(Field& field, nb::handle value, const char* name)
{
    if constexpr (std::is_same_v<Field, std::vector<double>>)
    {
        // An array can have a number for each pair of nodes, too many to make Python objects of.
        if (nb::ndarray<const double, nb::c_contig> array; nb::try_cast(value, array))
        {
            field.assign(array.data(), array.data() + array.size());
            return;
        }
    }
    if (!nb::try_cast(value, field))
    {
        nb::raise_type_error("%s cannot be %s", name, nb::repr(value).c_str());
    }
}

template <class Record>
void
Construct(Record* place, const nb::kwargs& values)
{
    Record record{};
    size_t used = 0;
    ForEachField<Record>([&](const char* name, auto field) {
        if (values.contains(name))
        {
            Assign(field(record), values[name], name);
            ++used;
        }
    });
    if (used < values.size())
    {
        nb::raise_type_error("%s lacks one of %s", Record::RECORD_NAME, nb::repr(values.keys()).c_str());
    }
    new (place) Record(std::move(record));
}

// Python makes a record from keywords, and cannot change it. `fields` names them, and `address` is for the bridges.
template <class Type>
void
Bind(nb::module_& module)
{
    if constexpr (requires { typename Type::value_type; })
    {
        Bind<typename Type::value_type>(module);
    }
    else if constexpr (requires { Type::RECORD_NAME; })
    {
        if (nb::type<Type>().is_valid())
        {
            return;
        }
        nb::class_<Type> type(module, Type::RECORD_NAME);
        type.def("__init__", &Construct<Type>);
        type.def_prop_ro("address", [](const Type& record) { return reinterpret_cast<uintptr_t>(&record); });
        type.attr("fields") = nb::tuple(nb::cast(SnakeCase(Type::FIELD_NAMES)));
        ForEachField<Type>([&](const char* name, auto field) {
            Bind<std::remove_cvref_t<decltype(field(std::declval<Type&>()))>>(module);
            type.def_prop_ro(name, field);
        });
    }
}

// Records as a table: a list for each field.
template <class Record>
nb::dict
Columns(std::vector<Record> records)
{
    nb::dict columns;
    ForEachField<Record>([&](const char* name, auto field) {
        nb::list column;
        for (Record& record : records)
        {
            column.append(field(record));
        }
        columns[name] = column;
    });
    return columns;
}

} // namespace gradwave::bindings
